// Loads documents from the server or, in a saved file, from the script elements that embed them.

import { useEffect, useState } from "preact/hooks";

const POLL_MS = 700;

/** Whether this is a file that `ropewalk show --html` wrote, and not the live page. */
export const isSaved = document.getElementById("overview") !== null;

/** A document could not be loaded. `status` is the HTTP status, or 0 if there was no response. */
export class LoadError extends Error {
  constructor(
    message: string,
    readonly status = 0,
  ) {
    super(message);
  }
}

/**
 * Saves the token for later requests. A token from the address expires when its server exits, so it
 * is safe to share with other tabs. A token that the user typed stays in this tab.
 */
export function saveToken(token: string, from: "address" | "user") {
  sessionStorage.removeItem("token");
  (from === "address" ? localStorage : sessionStorage).setItem("token", token);
}

/** Sends a request with the user's token. It fails unless the response has a status of success. */
export async function fetchResponse(path: string, options: RequestInit): Promise<Response> {
  const token = sessionStorage.getItem("token") ?? localStorage.getItem("token") ?? "";
  const response = await fetch(`/ui/${path}`, {
    ...options,
    headers: { authorization: `Bearer ${token.replace(/[^ -~]/g, "")}` },
  }).catch(() => {
    throw new LoadError("`ropewalk ui` does not answer");
  });
  if (response.ok) return response;
  const { error, hint } = await response.json().catch(() => ({ error: response.statusText }));
  throw new LoadError(hint ? `${error}; ${hint}` : error, response.status);
}

/** Sends a GET request, or a POST if there is a body. Returns `null` for an empty response. */
export async function fetchJson<T>(path: string, body?: object): Promise<T | null> {
  const response = await fetchResponse(
    path,
    body ? { method: "POST", body: JSON.stringify(body) } : {},
  );
  return response.status === 204 ? null : response.json();
}

const isParsed = new Promise((resolve) => addEventListener("DOMContentLoaded", resolve));

/** Reads a document that is embedded in a saved file. */
export function embedded<T>(path: string): T {
  const json = document.getElementById(path)?.textContent;
  if (!json)
    throw new LoadError("this was left out of the file to keep it small; `ropewalk ui` has it");
  const value = JSON.parse(json);
  if (value.error) throw new LoadError(value.error);
  return value;
}

export interface Loaded<T> {
  value?: T;
  error?: LoadError;
}

/**
 * Loads one of a run's documents. When `version` changes, it loads the document again and keeps
 * returning the old one until the new one arrives.
 */
export function useDocument<T>(run: string, path: string | undefined, version = 0): Loaded<T> {
  const [loaded, setLoaded] = useState<Loaded<T> & { path?: string }>({});
  useEffect(() => {
    if (path === undefined) return;
    let isActive = true;
    const value = isSaved
      ? isParsed.then(() => embedded<T>(path))
      : fetchJson<T>(`runs/${run}/${path}?v=${version}`);
    value.then(
      (value) => isActive && setLoaded({ path, value: value ?? undefined }),
      (error) => isActive && setLoaded({ path, error }),
    );
    return () => {
      isActive = false;
    };
  }, [run, path, version]);
  return loaded.path === path ? loaded : {};
}

/**
 * Calls `next` repeatedly while the component is mounted, passing it the previous result. After an
 * error, the previous result is returned together with the error.
 */
export function usePolled<T>(
  next: (last: T | undefined) => Promise<T | undefined>,
  pauseMs = POLL_MS,
): Loaded<T> {
  const [loaded, setLoaded] = useState<Loaded<T>>({});
  useEffect(() => {
    let isActive = true;
    (async () => {
      let last: Loaded<T> = {};
      while (isActive) {
        const now: Loaded<T> = await next(last.value).then(
          (value) => ({ value }),
          (error) => ({ value: last.value, error }),
        );
        if (isActive && (now.value !== last.value || now.error !== last.error)) setLoaded(now);
        last = now;
        await new Promise((resolve) => setTimeout(resolve, pauseMs));
      }
    })();
    return () => {
      isActive = false;
    };
  }, [next, pauseMs]);
  return loaded;
}
