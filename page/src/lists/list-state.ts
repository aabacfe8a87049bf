// The state of a list screen. The search and the filters are kept in the address, and the scroll
// position in the history entry, so that Back and a reload bring all of them back.

import { useCallback, useEffect, useLayoutEffect, useState } from "preact/hooks";
import { fetchDocument, type Loaded, usePolled } from "../api";
import { useListener } from "../route";

const POLL_MS = 2000;
/** The server is asked, and the scroll position is saved, once the user has paused for this long. */
const PAUSE_MS = 150;

/** The parameters of the list's document. An empty or absent one has its default value. */
export type ListQuery = Partial<Record<"search" | "state" | "trials" | "limit", string>>;

export interface ListState<T> extends Loaded<T> {
  query: ListQuery;
  change: (changes: ListQuery) => void;
  /** Loads the document now, and not at the next poll. */
  reload: () => void;
}

const readQuery = (): ListQuery =>
  Object.fromEntries(new URLSearchParams(location.hash.split("?")[1]));

const toQueryString = (query: ListQuery) =>
  String(new URLSearchParams(Object.entries(query).filter(([, value]) => value)));

/** Polls the document of a list screen. The document and the screen have the same name. */
export function useList<T>(name: "runs" | "queue"): ListState<T> {
  const [query, setQuery] = useState(readQuery);
  useListener("hashchange", () => setQuery(readQuery()));
  const change = (changes: ListQuery) => {
    const changed = { ...query, limit: "", ...changes };
    const text = toQueryString(changed);
    history.replaceState(history.state, "", `#/${name}${text && `?${text}`}`);
    setQuery(changed);
  };

  // Each new value of `request`, even one with the same query string, starts a new poll at once.
  const queryString = toQueryString(query);
  const [request, setRequest] = useState({ queryString });
  useEffect(() => {
    if (queryString === request.queryString) return;
    const timer = setTimeout(() => setRequest({ queryString }), PAUSE_MS);
    return () => clearTimeout(timer);
  }, [queryString, request]);
  const load = useCallback(
    () => fetchDocument<T>(`${name}?${request.queryString}`),
    [name, request],
  );
  const loaded = usePolled(load, POLL_MS);
  useScrollRestoration(loaded.value !== undefined);
  return { ...loaded, query, change, reload: () => setRequest({ queryString }) };
}

/** A browser restores the position before the list has loaded, when the page is still too short. */
function useScrollRestoration(isLoaded: boolean) {
  useLayoutEffect(() => {
    if (!isLoaded) return;
    scrollTo(0, history.state?.scrollY ?? 0);

    const save = () => history.replaceState({ scrollY }, "");
    let timer: ReturnType<typeof setTimeout> | undefined;
    const saveSoon = () => {
      const address = location.href;
      clearTimeout(timer);
      timer = setTimeout(() => location.href === address && save(), PAUSE_MS);
    };
    addEventListener("scroll", saveSoon);
    // A click may follow a link before the pause is over.
    addEventListener("click", save);
    return () => {
      clearTimeout(timer);
      removeEventListener("scroll", saveSoon);
      removeEventListener("click", save);
    };
  }, [isLoaded]);
}
