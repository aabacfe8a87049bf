// `node play.js SCENE URL...` runs one scene from the directory scenes/ on each page. The tests in
// tests/e2e/viewer/ create the runs and run this script.
//
// A file's `scenes` start on the screen of the newest run, and its `listScenes` on the list of runs.

import assert from "node:assert/strict";
import { readdirSync } from "node:fs";
import { launch, TIMEOUT_MS } from "./browser.js";
import { sh } from "./helpers.js";

/** @type {import("./helpers.js").Scenes} */
const scenes = {};
const startsOnList = new Set();
for (const file of readdirSync(new URL("scenes", import.meta.url))) {
  const exported = await import(`./scenes/${file}`);
  for (const name of Object.keys(exported.listScenes ?? {})) startsOnList.add(name);
  for (const [name, scene] of Object.entries({ ...exported.scenes, ...exported.listScenes })) {
    assert.ok(!(name in scenes), `two files have a scene named ${name}`);
    scenes[name] = scene;
  }
}

/** The newest run is not the first in the list if an older one is waiting for the user.
 * @param {import("playwright-core").Page} page */
async function openNewestRun(page) {
  const [newest] = JSON.parse(sh("$ROPEWALK list --all --json"));
  await page.locator(`.entry[href$="${newest.run}"]`).click();
}

/** Chromium logs each request that fails. Scenes check what the page shows for a failed request.
 * @param {import("playwright-core").ConsoleMessage} message */
const isUnexpected = (message) =>
  message.type() === "error" &&
  !/^Failed to load resource: .*(status of|net::ERR)/.test(message.text());

const [name = "", ...urls] = process.argv.slice(2);
const scene = scenes[name] ?? assert.fail(`there is no scene ${name}`);
const browser = await launch();
try {
  for (const url of urls) {
    const isSaved = url.startsWith("file:");
    const context = await browser.newContext({
      viewport: { width: 1400, height: 900 },
      offline: isSaved,
    });
    context.setDefaultTimeout(TIMEOUT_MS);
    const page = await context.newPage();
    /** @type {string[]} */
    const errors = [];
    page.on("pageerror", (error) => errors.push(String(error)));
    page.on("console", (message) => isUnexpected(message) && errors.push(message.text()));
    page.on("dialog", (dialog) => {
      if (dialog.type() !== "confirm") errors.push(`a dialog said ${dialog.message()}`);
      return dialog.accept();
    });
    await page.goto(url);
    if (!isSaved && !startsOnList.has(name)) await openNewestRun(page);
    await scene(page, url).catch(async (error) => {
      console.error(url, errors, await page.locator("body").innerText());
      throw error;
    });
    assert.deepEqual(errors, []);
    await context.close();
  }
} finally {
  await browser.close();
}
