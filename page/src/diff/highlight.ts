// Colours the syntax of a diff's lines, and marks the words that changed within a line.

import {
  computeNewLineNumber,
  computeOldLineNumber,
  type HunkData,
  type HunkTokens,
  markEdits,
  type TokenNode,
  tokenize,
} from "react-diff-view";
import bash from "refractor/bash";
import c from "refractor/c";
import { refractor } from "refractor/core";
import cpp from "refractor/cpp";
import csharp from "refractor/csharp";
import css from "refractor/css";
import go from "refractor/go";
import java from "refractor/java";
import json from "refractor/json";
import kotlin from "refractor/kotlin";
import python from "refractor/python";
import ruby from "refractor/ruby";
import rust from "refractor/rust";
import sql from "refractor/sql";
import toml from "refractor/toml";
import tsx from "refractor/tsx";
import yaml from "refractor/yaml";

// `tsx` also registers JavaScript, TypeScript, JSX, HTML and XML.
const GRAMMARS = [bash, c, cpp, csharp, css, go, java, json, kotlin, python, ruby, rust, sql, toml];
for (const grammar of [...GRAMMARS, tsx, yaml]) refractor.register(grammar);

// Most grammars are already known by their file extension. These are the others.
refractor.alias({
  bash: ["zsh"],
  c: ["h"],
  cpp: ["cc", "cxx", "hh", "hpp"],
  css: ["scss", "less"],
  javascript: ["mjs", "cjs"],
  markup: ["htm", "vue", "svelte"],
  python: ["pyi"],
  rust: ["rs"],
  typescript: ["mts", "cts"],
});

/** Highlighting a longer line, such as minified code, could freeze the page. */
const MAX_LINE_CHARS = 1000;
/** Of a longer file, only the hunks are highlighted, without the lines between them. */
const MAX_SOURCE_CHARS = 100_000;

/** The kinds of token that get each colour. The colour's name is the end of a CSS class. */
const COLOURS = {
  comment: ["comment", "prolog", "doctype"],
  keyword: ["keyword", "atrule", "important", "tag", "selector"],
  string: ["string", "char", "regex", "attr-value"],
  constant: ["number", "boolean", "constant", "builtin", "property", "attr-name", "symbol"],
  function: ["function", "class-name", "macro", "decorator", "annotation"],
};

/** Replaces the grammars' own class names, many of which the page's styles also use. */
function withOwnClasses(node: TokenNode): TokenNode {
  if (!node.children) return node;
  const kinds: string[] = node.properties?.className ?? [];
  const colour = Object.entries(COLOURS).find(([, all]) => all.some((one) => kinds.includes(one)));
  const className = colour && `syntax-${colour[0]}`;
  return { type: "element", className, children: node.children.map(withOwnClasses) };
}

const highlighter = {
  highlight: (text: string, language: string) =>
    refractor.highlight(text, language).children.map(withOwnClasses),
};

/**
 * Returns the tokens of each line, or `undefined` if the lines are to be shown as plain text. In
 * `hunks`, each removed line must be followed by the line that replaces it. With `oldText`, a hunk
 * that starts inside a comment or a string gets the right colour too.
 */
export function highlight(path: string, hunks: HunkData[], oldText = ""): HunkTokens | undefined {
  const changes = hunks.flatMap((hunk) => hunk.changes);
  if (changes.some((change) => change.content.length > MAX_LINE_CHARS)) return undefined;
  const language = path.slice(path.lastIndexOf(".") + 1).toLowerCase();
  const isSourceUsable =
    oldText.length <= MAX_SOURCE_CHARS &&
    oldText.split("\n").every((line) => line.length <= MAX_LINE_CHARS);
  const options = {
    oldSource: isSourceUsable ? oldText : undefined,
    enhancers: [markEdits(hunks, { type: "line" })],
  };
  const tokens = refractor.listLanguages().includes(language)
    ? tokenize(hunks, { ...options, highlight: true, refractor: highlighter, language })
    : tokenize(hunks, options);

  // The tokens are shown in place of the lines, so they are used only if they have the same text.
  const isFaithful = changes.every((change) => {
    const sides = [
      [tokens.old, computeOldLineNumber(change)],
      [tokens.new, computeNewLineNumber(change)],
    ] as const;
    return sides.every(([lines, line]) => line < 0 || textOf(lines[line - 1]) === change.content);
  });
  return isFaithful ? tokens : undefined;
}

const textOf = (nodes: TokenNode[] = []): string =>
  nodes.map((node) => node.value || textOf(node.children)).join("");
