// The live view of running agents. tests/e2e/viewer/live.rs creates the runs.

import assert from "node:assert/strict";
import { writeFileSync } from "node:fs";
import { expectCount, expectText, find } from "../helpers.js";

const OUTPUT = "#now [aria-label='Output so far'] pre";
const EDITS = "#now [aria-label='Edits so far']";

/** @type {import("../helpers.js").Scenes} */
export const scenes = {
  async watchAndSteer(page) {
    await expectText(page, ".running button", /sleeper · attempt 1.*going to sleep/);
    await find(page, ".running button", "talker").click();
    await expectText(page, OUTPUT, "early line 100", "[redacted SOME_TOKEN] </script>", "half");
    await expectText(page, EDITS, "notes", "first edit");
    assert.equal(await page.locator("img").count(), 0);
    const output = page.locator(OUTPUT);
    assert.ok((await output.evaluate((box) => box.scrollTop)) > 0, "the end is in sight");

    // New output neither moves what the user is reading, nor clears what they have typed.
    const message = page.locator("#now").getByLabel("Message to talker");
    assert.ok(await find(page, "#now button", "Send").isDisabled());
    await message.fill("Use tabs\neverywhere");
    await output.evaluate((box) => box.scrollTo(0, 0));
    writeFileSync(process.env.CUE ?? "", "go");
    await expectText(page, OUTPUT, "half red");
    await expectText(page, EDITS, "second edit");
    assert.equal(await output.evaluate((box) => box.scrollTop), 0);
    assert.equal((await output.innerText()).match(/early line 100/g)?.length, 1);

    await page.getByRole("searchbox").fill("going sleeper");
    await expectText(page, "#events .event mark", "going to sleep");

    // The card stays with the package that was told, although another one is still running.
    await message.press("Control+Enter");
    await expectText(page, "#now .event-link", /talker · attempt 2.*passed/);
    await expectCount(page, "#now button.danger", 0);

    await page.reload();
    await find(page, "#now .event-link", "sleeper").click();
    await expectText(page, "#inspector .live", "going to sleep");
    await find(page, "#inspector button", "Stop package").click();
    await expectText(page, ".hero .state", "failed");
    await expectCount(page, "#now", 0);
  },

  async watchModel(page) {
    await expectText(page, OUTPUT, /\[tool\] .*value/, "color");
    await expectText(page, EDITS, "value", "colour");
    await page.getByLabel("Message to p").fill("Keep it short");
    await find(page, "#now button", "Send").click();
    await expectText(page, ".hero .state", "verified");
    await expectText(page, "#evidence .event", "the user told p: Keep it short");
  },
};
