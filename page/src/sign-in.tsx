// The screen for a user who has no token, or whose token the server has refused.

import { tokenIn, useTitle } from "./route";
import { saveToken, type Token } from "./token";

export function SignIn({ refused }: { refused?: Token }) {
  useTitle("Sign in");
  const submit = (event: SubmitEvent) => {
    event.preventDefault();
    const text = String(new FormData(event.target as HTMLFormElement).get("token")).trim();
    saveToken(tokenIn(text) ?? text, "user");
  };
  return (
    <form class="card sign-in" onSubmit={submit}>
      <h1>Sign in</h1>
      {refused && (
        <p class="alert" role="alert">
          {refused.source === "address"
            ? "The token in this page's address has expired. The server prints a new address each " +
              "time that it starts. Open the new address, or paste it here."
            : "That token is unknown or revoked."}
        </p>
      )}
      <p class="muted">
        Open the address that <code>ropewalk ui</code> printed, or give a token of the HTTP API.
      </p>
      <input name="token" type="password" aria-label="Token" autocomplete="off" required />
      <button type="submit" class="primary">
        Sign in
      </button>
    </form>
  );
}
