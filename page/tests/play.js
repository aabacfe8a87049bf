// `node play.js SCENE URL...` runs one scene from the directory scenes/ on each page. A scene starts
// on the screen of the first run in the list. The tests in tests/e2e/viewer/ create the runs and
// run this script.

import assert from "node:assert/strict";
import { readdirSync } from "node:fs";
import { launch, TIMEOUT_MS } from "./browser.js";

/** @type {import("./helpers.js").Scenes} */
const scenes = {};
for (const file of readdirSync(new URL("scenes", import.meta.url))) {
  for (const [name, scene] of Object.entries((await import(`./scenes/${file}`)).scenes)) {
    assert.ok(!(name in scenes), `two files have a scene named ${name}`);
    scenes[name] = scene;
  }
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
    if (!isSaved) await page.locator(".entry").first().click();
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
