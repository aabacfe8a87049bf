// The bar at the top of every screen.

import type { ComponentChildren } from "preact";
import { useContext } from "preact/hooks";
import { link, SessionContext } from "./route";
import { signOut } from "./token";

const SCREENS = { runs: "Runs", queue: "Queue", experiments: "Experiments" };

/** `screen` is the first part of the route. The children are shown at the right end. */
export function Header({ screen, children }: { screen?: string; children: ComponentChildren }) {
  const session = useContext(SessionContext);
  const waiting = session?.runs_needing_user ?? 0;
  return (
    <header class="top">
      <span class="brand">
        <svg viewBox="0 0 28 16" aria-hidden="true">
          <path d="M1 2c9 0 9 6 17 6h9M1 8h26M1 14c9 0 9-6 17-6" />
        </svg>
        Ropewalk
      </span>
      <nav aria-label="Screens">
        {session &&
          Object.entries(SCREENS)
            .filter(([target]) => target !== "experiments" || session.is_operator)
            .map(([target, name]) => (
              <a key={target} href={link(target)} aria-current={target === (screen ?? "runs")}>
                {name}
                {target === "runs" && waiting > 0 && (
                  <span class="count" title="Runs that need you">
                    {waiting}
                  </span>
                )}
              </a>
            ))}
      </nav>
      {session && (
        <span id="account">
          <small>
            <span>Signed in as</span> <b>{session.tenant}</b>
          </small>
          <button type="button" class="quiet" onClick={signOut}>
            Sign out
          </button>
        </span>
      )}
      {children}
    </header>
  );
}
