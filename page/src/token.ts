// The token that the live page sends with its requests, and whether the server has refused it.

import { useLayoutEffect, useState } from "preact/hooks";

/** Whether a token was in the address that `ropewalk ui` printed, or was typed by the user. */
export type TokenSource = "address" | "user";

export interface Token {
  secret: string;
  source: TokenSource;
  isRefused: boolean;
}

const CHANGE_EVENT = "tokenchange";
let refusedSecret: string | undefined;

/** Returns the token of this tab, or `undefined` if nobody is signed in. */
export function currentToken(): Token | undefined {
  const typed = sessionStorage.getItem("token");
  const secret = typed ?? localStorage.getItem("token");
  if (secret === null) return undefined;
  return {
    secret,
    source: typed === null ? "address" : "user",
    isRefused: secret === refusedSecret,
  };
}

/**
 * Saves the token for later requests. A token from the address expires when its server exits, so it
 * is safe to share with other tabs. A token that the user typed stays in this tab.
 */
export function saveToken(secret: string, source: TokenSource) {
  sessionStorage.removeItem("token");
  (source === "address" ? localStorage : sessionStorage).setItem("token", secret);
  refusedSecret = undefined;
  dispatchEvent(new Event(CHANGE_EVENT));
}

/** Notes that the server has answered a request that had this token with the status 401. */
export function markRefused(secret: string) {
  // The answer may belong to a token that has been replaced since the request was sent.
  if (secret !== currentToken()?.secret) return;
  refusedSecret = secret;
  dispatchEvent(new Event(CHANGE_EVENT));
}

/** Forgets both kinds of token, so that a tenant who signs out does not become the operator. */
export function signOut() {
  sessionStorage.removeItem("token");
  localStorage.removeItem("token");
  dispatchEvent(new Event(CHANGE_EVENT));
}

/** Returns the current token, and renders again when this tab or another tab changes it. */
export function useToken(): Token | undefined {
  const [token, setToken] = useState(currentToken);
  useLayoutEffect(() => {
    const update = () => setToken(currentToken());
    const listening = new AbortController();
    for (const name of [CHANGE_EVENT, "storage"]) {
      addEventListener(name, update, { signal: listening.signal });
    }
    return () => listening.abort();
  }, []);
  return token;
}
