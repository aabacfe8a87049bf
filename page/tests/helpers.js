// What the files in scenes/ share.

import { execFileSync } from "node:child_process";

/** @import { Locator, Page } from "playwright-core" */

/** The scenes of one file in scenes/, by name. A name must be unique among all the files.
 * @typedef {Record<string, (page: Page, url: string) => Promise<void>>} Scenes */

/** The first element that matches the selector and shows the text.
 * @type {(page: Page, selector: string, text: string | RegExp) => Locator} */
export const find = (page, selector, text) =>
  page.locator(selector).filter({ hasText: text }).first();

/** Waits until, for each text, some element that the selector matches shows it.
 * @type {(page: Page, selector: string, ...texts: (string | RegExp)[]) => Promise<void>} */
export const expectText = async (page, selector, ...texts) => {
  for (const text of texts) await find(page, selector, text).waitFor();
};

/** Waits until the selector matches exactly this number of elements.
 * @type {(page: Page, selector: string, number: number) => Promise<unknown>} */
export const expectCount = (page, selector, number) =>
  page.waitForFunction(
    (wanted) => document.querySelectorAll(wanted.selector).length === wanted.number,
    {
      selector,
      number,
    },
  );

/** Runs a shell script in the test's repository, and returns its trimmed output. `$ROPEWALK` is the
 * path of the binary.
 * @type {(script: string) => string} */
export const sh = (script) => execFileSync("sh", ["-ec", script], { encoding: "utf8" }).trim();

/** Waits until the tab's title starts with this text.
 * @type {(page: Page, start: string) => Promise<unknown>} */
export const expectTitle = (page, start) =>
  page.waitForFunction((start) => document.title.startsWith(start), start);
