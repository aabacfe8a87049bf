// Approvals and answers. tests/e2e/viewer/requests.rs creates the runs.

import assert from "node:assert/strict";
import { writeFileSync } from "node:fs";
import { expectCount, expectText, find, sh } from "../helpers.js";

/** @type {import("../helpers.js").Scenes} */
export const scenes = {
  async replacedChange(page) {
    await expectText(page, ".request", "from attempt 1");
    // The page hears of nothing new, as in the moment between two of its requests.
    await page.route("**/overview*", (route) => route.fulfill({ status: 204 }));
    sh("$ROPEWALK resume --attempts 2 || true");
    await find(page, ".request button", "Approve").click();
    await expectText(page, "#next .alert", "package p has a newer change");
    await page.unrouteAll();
    await expectText(page, ".request", "from attempt 2");
    await expectText(page, "#next .alert", "package p has a newer change");
    await find(page, ".request button", "Approve").click();
    await expectText(page, ".hero .state", "verified");
    await expectCount(page, "#next .alert", 0);
  },

  async busyOwner(page) {
    await expectText(page, ".request", "takes effect once the attempt of owner has ended");
    await find(page, ".request button", "Approve").click();
    await expectText(page, ".sent", "the user let p write stray");
    await page.reload();
    await expectText(page, ".request button:disabled", "Sent");
    writeFileSync(process.env.CUE ?? "", "go");
    await expectText(page, ".hero .state", "verified");
  },

  async repeatedQuestion(page) {
    const question = await page.locator(".request blockquote").innerText();
    assert.equal(question, "Which spelling?\n- color\n- colour");
    for (const [index, answer] of ["British", "British, I said"].entries()) {
      await expectText(page, ".request", `from attempt ${index + 1}`);
      await expectText(page, ".hero .state", "failed");
      assert.equal(await page.getByLabel("Answer").inputValue(), "");
      await page.getByLabel("Answer").fill(" \n");
      await expectText(page, ".request button:disabled", "Answer");
      await page.getByLabel("Answer").fill(answer);
      await find(page, ".request button", "Answer").click();
    }
    await expectText(page, ".request", "Anything else?");
    await expectText(page, ".hero .state", "failed");
  },

  async missingKey(page) {
    await page.getByLabel("Answer").fill("British");
    await find(page, ".request button", "Answer").click();
    await expectCount(page, ".request", 0);
    await expectText(page, "#next .alert", "TEST_KEY");
    await page.reload();
    await expectText(page, "#next .alert", "TEST_KEY");
    await expectText(page, "#next button", "Resume run");
  },

  async refusedHost(page) {
    await expectText(page, ".top .count", "1");
    await expectText(page, ".request", /of this run reach localhost:\d+/);
    await find(page, ".request button", "Approve and check again").click();
    await expectText(page, ".hero .state", "verified");
    await expectText(page, "#terms", /reaches localhost:\d+/);
    await expectCount(page, ".request, .top .count", 0);
  },

  async storedRequest(page) {
    await find(page, ".request button", "Approve").click();
    await expectText(page, ".sent", "waiting for a daemon");
    await page.reload();
    await expectText(page, ".request button:disabled", "Sent");
    await expectText(page, ".sent", "the user let p write stray");
    await find(page, "#next button", "Cancel run").click();
    await expectText(page, ".sent", "cancelled by the user");
    await page.reload();
    await expectText(page, "#next button:disabled", "Cancelling");
  },
};
