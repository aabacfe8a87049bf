// Finds words in what agents and checks have printed. The server searches for the live page, and a
// saved page searches the texts that are embedded in it.

import { useContext, useEffect, useMemo, useState } from "preact/hooks";
import { embedded, fetchJson, isSaved, type Loaded } from "../api";
import type { LaneDetails, LoadedText, OutputMatch } from "../documents";
import { textKey } from "./attachments";
import { type Run, useRun } from "./context";
import { LiveContext } from "./live-state";

/** The search starts once the user has stopped typing for this long. */
const TYPING_PAUSE_MS = 200;
/** How much of a line is quoted on each side of a word. */
const CONTEXT_CHARS = 60;

interface Search extends Loaded<OutputMatch[]> {
  words: string;
  /** The number of events that have been searched. */
  searched: number;
}

/**
 * Returns, by the position of each event whose output has any of the lowercase words, the text
 * around those words. The output of a running span counts as that of its first event.
 */
export function useOutputSearch(wordList: string[]) {
  const run = useRun();
  const live = useContext(LiveContext);
  const words = wordList.join(" ");
  const [last, setLast] = useState<Search>({ words: "", searched: 0 });
  const search = last.words === words ? last : { words, searched: 0 };
  const isOutdated = words !== "" && search.searched < run.rows.length;
  // New events do not restart a search that is under way. They are searched once it has ended.
  useEffect(() => {
    if (!isOutdated) return;
    let isActive = true;
    const timer = setTimeout(async () => {
      const searched = run.rows.length;
      const result = await findMatches(run, words, search.searched).then(
        (found) => ({ value: [...(search.value ?? []), ...found] }),
        (error) => ({ value: search.value, error }),
      );
      if (isActive) setLast({ words, searched, ...result });
    }, TYPING_PAUSE_MS);
    return () => {
      isActive = false;
      clearTimeout(timer);
    };
  }, [words, isOutdated, search.searched]);

  const liveToSearch = words === "" ? undefined : live;
  const excerpts = useMemo(() => {
    const inLiveOutput = [...(liveToSearch ?? [])].map(([event, { output }]) => ({
      event,
      excerpts: excerptsOf(output, words),
    }));
    const byEvent = new Map<number, Set<string>>();
    for (const match of [...(search.value ?? []), ...inLiveOutput]) {
      if (match.excerpts.length === 0) continue;
      byEvent.set(match.event, new Set([...(byEvent.get(match.event) ?? []), ...match.excerpts]));
    }
    return new Map([...byEvent].map(([event, found]) => [event, [...found].join(" … ")]));
  }, [search.value, liveToSearch, words]);
  return { excerpts, isSearching: isOutdated && search.searched === 0, error: search.error };
}

async function findMatches(run: Run, words: string, after: number): Promise<OutputMatch[]> {
  if (isSaved) return run.lanes.flatMap((_, lane) => findInSavedLane(lane, words));
  const query = new URLSearchParams({ words, after: String(after) });
  return (await fetchJson<OutputMatch[]>(`runs/${run.id}/search?${query}`)) ?? [];
}

function findInSavedLane(lane: number, words: string): OutputMatch[] {
  return embedded<LaneDetails>(`lanes/${lane}`).events.map(({ position, record, attachments }) => {
    const outputs = (attachments ?? []).filter(({ style }) => style === "output");
    const texts = outputs.map((output) => savedText(textKey(output)));
    if (record.kind === "transcript") texts.push(String(record.text ?? record.title));
    return { event: position, excerpts: excerptsOf(texts.join("\n"), words) };
  });
}

function savedText(key: string | undefined): string {
  try {
    return embedded<LoadedText>(`texts/${key}`).text;
  } catch {
    // The text was left out of the file.
    return "";
  }
}

/** Quotes the first occurrence of each of the words that is in the text. */
function excerptsOf(text: string, words: string): string[] {
  const lines = text.split("\n");
  return words.split(" ").flatMap((word) => {
    const line = lines.find((line) => line.toLowerCase().includes(word));
    const found = line?.toLowerCase().indexOf(word) ?? 0;
    const start = Math.max(0, found - CONTEXT_CHARS);
    return line?.slice(start, found + word.length + CONTEXT_CHARS).trim() ?? [];
  });
}
