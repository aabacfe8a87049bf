// Routing and keyboard shortcuts. The URL fragment determines what is shown, so every view has a
// link, even in a saved file.

import { createContext } from "preact";
import { useContext, useEffect, useLayoutEffect, useRef, useState } from "preact/hooks";
import type { Session } from "./documents";
import { saveToken } from "./token";

/** Who is signed in. It is `undefined` in a saved file, and until the server has answered. */
export const SessionContext = createContext<Session | undefined>(undefined);

/** Returns the token in an address that `ropewalk ui` printed, or `null` for any other text. */
export const tokenIn = (address: string) => new URLSearchParams(address.split("#")[1]).get("token");

/** Parses the fragment. If it holds a token, saves the token and removes it from the address. */
function readRoute(): string[] {
  const token = tokenIn(location.href);
  if (token) {
    saveToken(token, "address");
    history.replaceState(null, "", "#/runs");
  }
  try {
    const path = location.hash.replace(/\?.*/, "");
    return path.split("/").slice(1).map(decodeURIComponent);
  } catch {
    return [];
  }
}

export function useRoute(): string[] {
  const [route, setRoute] = useState(readRoute);
  useListener("hashchange", () => setRoute(readRoute()));
  return route;
}

export const link = (...parts: (string | number)[]) =>
  `#/${parts.map(encodeURIComponent).join("/")}`;

/** Listens to an event of the window while the component is mounted. */
export function useListener<K extends keyof WindowEventMap>(
  name: K,
  listener: (event: WindowEventMap[K]) => void,
) {
  // One listener of an event may cause a render before the next is called. If that render replaced
  // the next listener, the browser would call neither the old one nor the new one.
  const latest = useRef(listener);
  latest.current = listener;
  useLayoutEffect(() => {
    const callLatest = (event: WindowEventMap[K]) => latest.current(event);
    addEventListener(name, callLatest);
    return () => removeEventListener(name, callLatest);
  }, [name]);
}

/** Registers single-key shortcuts. They do not fire while the user is typing in a field. */
export function useKeys(actions: Record<string, () => void>) {
  useListener("keydown", (event) => {
    const field =
      event.target instanceof HTMLElement &&
      event.target.closest<HTMLElement>("input, textarea, select");
    if (event.ctrlKey || event.metaKey || event.altKey) return;
    if (field) {
      if (event.key === "Escape") field.blur();
    } else if (Object.hasOwn(actions, event.key)) {
      event.preventDefault();
      actions[event.key]?.();
    }
  });
}

/** Sets the tab's title. It starts with the number of runs that need the user, if there are any. */
export function useTitle(title: string) {
  const waiting = useContext(SessionContext)?.runs_needing_user;
  useEffect(() => {
    document.title = `${waiting ? `(${waiting}) ` : ""}${title} · Ropewalk`;
  }, [title, waiting]);
}
