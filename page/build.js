// Bundles the page with its libraries and their licences. The result is committed, so that building
// Ropewalk needs no Node.js.

import { readdirSync, readFileSync } from "node:fs";
import { buildSync } from "esbuild";

/** These libraries come already bundled inside dagre or react-diff-view. */
const NESTED_LIBRARIES = [
  "@dagrejs/graphlib",
  "classnames",
  "diff-match-patch",
  "gitdiff-parser",
  "lodash",
  "shallow-equal",
  "warning",
];

const options = {
  entryPoints: [
    { in: "src/main.tsx", out: "page" },
    { in: "src/style/index.css", out: "page" },
  ],
  outdir: "../services/server/src/viewer/built",
  // react-diff-view is written for React, and runs on Preact's implementation of the same API.
  alias: { react: "preact/compat" },
  bundle: true,
  minify: true,
  legalComments: /** @type {const} */ ("none"),
};

/** Lists the libraries' licences. A text that several libraries share appears once.
 * @param {string[]} libraries */
function licences(libraries) {
  /** @type {Record<string, string[]>} */
  const byText = {};
  for (const library of new Set(libraries.toSorted())) {
    const directory = `node_modules/${library}`;
    const file = readdirSync(directory).find((name) => /^licen[cs]e/i.test(name));
    const text = readFileSync(`${directory}/${file}`, "utf8");
    byText[text] = [...(byText[text] ?? []), library];
  }
  return Object.entries(byText)
    .map(([text, names]) => `${names.join(", ")}\n\n${text}`)
    .join("\n");
}

const { inputs } = buildSync({ ...options, write: false, metafile: true }).metafile;
const imported = Object.keys(inputs).flatMap(
  (path) => path.match(/(?<=^node_modules\/)(@[^/]+\/)?[^/]+/)?.[0] ?? [],
);
const included = licences([...imported, ...NESTED_LIBRARIES]);
buildSync({
  ...options,
  banner: { js: `/* Built from page/ by \`npm run build\`. It includes:\n\n${included}*/` },
});
