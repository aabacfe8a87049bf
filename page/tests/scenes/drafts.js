// Typing a goal, reading the drafted plan, and starting or discarding it.

import assert from "node:assert/strict";
import { writeFileSync } from "node:fs";
import { expectCount, expectText, find, sh } from "../helpers.js";

/** @type {import("../helpers.js").Scenes} */
export const listScenes = {
  async goalToRun(page) {
    await find(page, "a", "New run").click();
    await expectText(page, "form code", process.cwd());
    await page.getByLabel("What should change?").fill("Raise <b>the</b> value\nand note it\n");
    await find(page, "button", "Draft a plan").click();
    // The settings grant a file, and only the command line can accept that.
    await expectText(page, ".alert", "ropewalk trust");
    sh("$ROPEWALK trust");
    await page.getByLabel("What should change?").press("Control+Enter");

    await expectText(page, "#drafting", "The planner is reading");
    writeFileSync(process.env.CUE ?? "", "go");
    await expectText(page, "#draft h1", "Raise <b>the</b> value");
    await expectText(page, "#graph .node", "value", "notes");
    await expectText(page, "#graph", "notes comes after value");
    await expectText(page, "#packages", "Raise it", "Note it");
    await expectText(
      page,
      "#terms",
      "test -s value",
      /It has a value\s+Evidence: the check project/,
    );
    assert.doesNotMatch(sh("$ROPEWALK log --json"), /package_passed/);

    // Settings that change after the draft do not reach the run.
    sh("sed -i 's/test -s value/false/' ropewalk.toml; $ROPEWALK trust");
    await find(page, "button", "Start this plan").click();
    await expectText(page, ".hero .state", "verified");
  },
};

/** @type {import("../helpers.js").Scenes} */
export const scenes = {
  async discardDraft(page) {
    await expectText(page, "#draft", "This plan has 2 packages");
    await find(page, "button", "Discard").click();
    await expectText(page, ".hero .state", "cancelled");
    await expectCount(page, "#draft", 0);
  },
};
