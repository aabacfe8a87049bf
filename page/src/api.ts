// Loads documents from the server or, in a saved file, from the script elements that embed them.

import { useEffect, useState } from "preact/hooks";
import { currentToken, markRefused } from "./token";

const POLL_MS = 700;
/** The pause before a failed load is repeated. It doubles with each failure, up to the limit. */
const FIRST_RETRY_MS = 500;
const MAX_RETRY_MS = 8000;

const NO_ANSWER =
  "`ropewalk ui` does not answer. If it has stopped, run it again and open the new address that " +
  "it prints.";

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

/** Sends a request with the user's token. It fails unless the response has a status of success. */
export async function fetchResponse(path: string, options: RequestInit): Promise<Response> {
  const token = currentToken()?.secret ?? "";
  const response = await fetch(`/ui/${path}`, {
    ...options,
    headers: { authorization: `Bearer ${token.replace(/[^ -~]/g, "")}` },
  }).catch(() => {
    throw new LoadError(NO_ANSWER);
  });
  if (response.status === 401) markRefused(token);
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

/** Loads a document that is never empty. */
export async function fetchDocument<T>(path: string): Promise<T> {
  const value = await fetchJson<T>(path);
  if (value === null) throw new LoadError("the server sent an empty document");
  return value;
}

/** Returns a function that posts a body to `path`, and the state of its latest call. */
export function useRequest<T>(path: string) {
  const [state, setState] = useState<{ isPending?: boolean; error?: Error }>({});
  const send = async (body: object, onSuccess?: (response: T) => void) => {
    setState({ isPending: true });
    try {
      const response = await fetchJson<T>(path, body);
      setState({});
      onSuccess?.(response as T);
    } catch (error) {
      setState({ error: error as Error });
    }
  };
  return { ...state, send };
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
 * returning the old one until the new one arrives. If the server fails or does not answer, it
 * returns the error and keeps trying.
 */
export function useDocument<T>(run: string, path: string | undefined, version = 0): Loaded<T> {
  const [loaded, setLoaded] = useState<Loaded<T> & { path?: string }>({});
  useEffect(() => {
    if (path === undefined) return;
    let isActive = true;
    let retry: ReturnType<typeof setTimeout> | undefined;
    const load = (retryMs: number) => {
      const value = isSaved
        ? isParsed.then(() => embedded<T>(path))
        : fetchJson<T>(`runs/${run}/${path}?v=${version}`);
      value.then(
        (value) => isActive && setLoaded({ path, value: value ?? undefined }),
        (error) => {
          if (!isActive) return;
          setLoaded({ path, error });
          const isRefusal = error.status >= 400 && error.status < 500 && error.status !== 429;
          if (isSaved || isRefusal) return;
          retry = setTimeout(() => load(Math.min(2 * retryMs, MAX_RETRY_MS)), retryMs);
        },
      );
    };
    load(FIRST_RETRY_MS);
    return () => {
      isActive = false;
      clearTimeout(retry);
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
        // What an earlier `next` has loaded stays until this one has loaded something.
        if (isActive && (now.value !== last.value || now.error !== last.error)) {
          setLoaded((shown) => ({ ...now, value: now.value ?? shown.value }));
        }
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
