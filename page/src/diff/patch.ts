// Splits the text of a unified diff into its files.

/** One file of a unified diff. */
export interface FilePatch {
  path: string;
  /** The path before a rename. */
  oldPath?: string;
  /** What the diff says about the file apart from its lines, such as a new mode. */
  notes: string[];
  /** The hunks, each with its `@@` line. */
  hunks: string;
  added: number;
  removed: number;
}

const HUNK_HEADER = /^@@ -\d+(,\d+)? \+\d+(,\d+)? @@/;
const UNINFORMATIVE_HEADER = /^(index |--- |\+\+\+ |(dis)?similarity index )/;
const ESCAPES: Record<string, string> = { n: "␊", t: "\t", r: "␍" };

export function splitPatch(text: string): FilePatch[] {
  // A line of a file's content always starts with a sign or a space, so it cannot start a file.
  return text
    .split(/\n(?=diff --git )/)
    .filter((part) => part.trim())
    .map(readFile);
}

function readFile(text: string): FilePatch {
  const file: FilePatch = { path: "", notes: [], hunks: "", added: 0, removed: 0 };
  for (const line of text.split("\n").filter(Boolean)) {
    if (HUNK_HEADER.test(line) || (file.hunks && /^[ +\\-]/.test(line))) {
      file.hunks += `${line}\n`;
      if (line.startsWith("+")) file.added++;
      if (line.startsWith("-")) file.removed++;
    } else if (line.startsWith("diff --git ")) {
      // Both paths are the same, unless a later line says that the file was renamed.
      const paths = line.slice("diff --git ".length);
      file.path = unquote(paths.slice(Math.ceil(paths.length / 2))).replace(/^b\//, "");
    } else if (line.startsWith("rename from ")) {
      file.oldPath = unquote(line.slice("rename from ".length));
    } else if (line.startsWith("rename to ")) {
      file.path = unquote(line.slice("rename to ".length));
    } else if (line === "GIT binary patch" || line.startsWith("Binary files ")) {
      file.notes.push("This is a binary file.");
      break;
    } else if (!UNINFORMATIVE_HEADER.test(line)) {
      file.notes.push(describeHeader(line));
    }
  }
  return file;
}

function describeHeader(line: string): string {
  if (line === "new file mode 100644") return "This file is new.";
  return line.startsWith("deleted file mode ") ? "This file is deleted." : line;
}

/** Git quotes an unusual path as C does, with an octal escape for each byte that is not ASCII. */
function unquote(path: string): string {
  if (!/^".*"$/.test(path)) return path;
  return path.slice(1, -1).replace(/((?:\\[0-7]{3})+)|\\(.)/g, (whole, octal, letter) => {
    if (!octal) return ESCAPES[letter] ?? letter;
    const bytes = whole.split("\\").slice(1);
    const text = new TextDecoder().decode(Uint8Array.from(bytes, (byte) => parseInt(byte, 8)));
    // Characters that are invisible, or that reorder the text around them, stay escaped.
    return /\p{C}/u.test(text) ? whole : text;
  });
}
