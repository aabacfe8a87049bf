// What a user does on the screen of one run, and what the page must then show.

import assert from "node:assert/strict";
import { writeFileSync } from "node:fs";
import { expectCount, expectText, find } from "../helpers.js";

/** @type {import("../helpers.js").Scenes} */
export const scenes = {
  async verified(page) {
    await expectText(page, ".hero .state", "verified");
    await expectText(page, "#cause", "Proved: check two failed without the fix");
    await expectText(page, "#next", "ropewalk merge");
    await expectText(page, "#terms", "Nothing else changes", "scripted-model", "grep -q two value");
    await expectText(page, "#graph", "more comes after set, because both could write value");
    await expectText(page, "#timeline .bar.critical", "attempt 1");
    await find(page, "#cost button", "model").click();
    await expectText(page, "#cost .cost-row", /scripted-model.*\$0\.10/);

    await find(page, "#evidence .gate", "target").locator(".hash").first().click();
    await expectText(
      page,
      "#inspector",
      "check two exited with 1 on the base",
      /State[0-9a-f]{64}/,
    );

    await find(page, "#graph .node", "set").click();
    await find(page, "#inspector .event-link", "attempt 1").click();
    await expectText(page, "#inspector .claim", "It is set.", "not evidence");
    await expectText(page, "#inspector .violation", "theirs");
    await expectText(page, "#inspector .diff-code-insert", "two");
    await expectText(page, "#inspector .category", "proposal", "decision");
    await find(page, "#inspector summary", "Prompt").click();
    await expectText(page, "#inspector .prompt", "Make it two");

    await page.locator("#inspector .cost-row").nth(2).click();
    await expectText(page, "#inspector", "Latency", "1,000 input, 50 output", "Context manifest");
    await expectText(page, "#inspector .reply", '"new": "two"');
    await expectText(page, "#inspector .manifest", "Instructions", "The prompt");
    await find(page, "#inspector .manifest summary", "File value").click();
    await expectText(page, "#inspector .manifest pre", "one");
  },

  async bisected(page) {
    await expectText(page, ".hero .state", "failed");
    await expectText(
      page,
      "#cause",
      "The earliest thing that went wrong",
      "sent p3 back",
      "something is rotten",
    );
    await expectText(page, "#next", "--attempts 2");
    await expectText(page, "#graph .node.bad", "p3");
    await expectText(
      page,
      "#evidence .event",
      "bisecting: sound is green",
      "bisecting: sound is red",
    );

    await page.keyboard.press("e");
    await expectText(page, "#inspector h2", "sent p3 back");
    await page.reload();
    await expectText(page, "#inspector", "sent p3 back", "something is rotten");
    await expectText(page, "#inspector .event-link", "p3 · attempt 1");
    await page.keyboard.press("k");
    await expectText(page, "#inspector h2", /bisecting|check sound/);
    await page.keyboard.press("Escape");
    await expectCount(page, "#inspector", 0);
    await page.keyboard.press("/");
    await page.keyboard.type("sent back");
    await expectCount(page, "#events .event", 1);

    await page.setViewportSize({ width: 375, height: 700 });
    await page.waitForFunction(() => document.documentElement.scrollWidth <= innerWidth);
  },

  async resumed(page) {
    await expectText(page, ".hero .state", "verified");
    await expectText(page, "#cause", "which the run recovered from", "resumed after a crash");
    await expectText(page, "#evidence .event", "resumed after a crash", "attempt interrupted");
    await expectText(page, "#graph .node", /second.*2 tries/);
    await page.locator("#timeline .pause").first().waitFor();
  },

  async markup(page) {
    const markup = "</script><!--<script><img src=x onerror=alert(1)>";
    await expectText(page, "h1", markup);
    await page.locator("#graph .node").click();
    await expectText(page, "#inspector .facts", markup);
    await find(page, "#inspector .event-link", "attempt 1").click();
    await expectText(page, "#inspector .claim", markup, "SOME_TOKEN");
    await expectText(page, "#inspector .diff-code-insert", markup);
    assert.equal(await page.locator("img").count(), 0);
    assert.equal(await page.locator("#inspector pre", { hasText: "SOME_TOKEN" }).count(), 1);
  },

  async escapes(page) {
    await expectText(page, "h1", "Stray<U+202E>");
    await find(page, ".request a", "Read its change").click();
    await expectText(
      page,
      "#inspector .diff-code-insert",
      "#␛]0;",
      "HIDDEN1",
      "#␇",
      "HIDDEN2",
      "␛[31mred<U+202E>",
    );
    assert.doesNotMatch(await page.locator("body").innerText(), /\u202e/);
  },

  async killed(page) {
    await expectText(page, "#cause", "exited without recording why", "Cut off: second · attempt 1");
    await expectText(page, "#graph .node", /first.*passed/, /second.*interrupted/);
  },

  async abandoned(page) {
    await expectText(page, "#cause .event-link", "cancelled by the user");
  },

  async halted(page) {
    await expectText(page, "#cause .tail", "line30");
    assert.equal((await page.locator("#cause").innerText()).match(/halted: /gi)?.length, 1);
    await find(page, "#cause a", /\d+ earlier lines/).click();
    await expectText(page, "#inspector .output", /line1\n/);

    await page.keyboard.press("t");
    await expectText(page, ".top button", "Light");
    await page.reload();
    await expectText(page, ".top button", "Light");
  },

  async answer(page) {
    await expectText(page, ".request", "p asks:", "Which spelling<U+202E> is meant?");
    await expectText(page, "#next", "This run needs you", "goes on once you reply");
    await expectText(page, "#cause", "The agent has asked a question.");
    await expectText(page, "#graph .node", "waiting for you");
    await find(page, ".request a", "Read its work so far").click();
    await expectText(page, "#inspector .cost-row", "refused 429");
    await page.getByLabel("Answer").fill("The British one.");
    await find(page, ".request button", "Answer").click();
    await expectText(page, ".hero .state", "verified");
  },

  async follow(page) {
    await expectText(page, "#graph .node", /first.*passed/, /second.*running/);
    writeFileSync(process.env.CUE ?? "", "go");
    await expectText(page, ".hero .state", "verified");
    await expectText(page, "#graph .node", /second.*passed/);
    await find(page, "#events button", "decision").click();
    await expectText(page, "#events .event", "validated 2 packages", "verdict: verified");
  },

  async approve(page) {
    await expectText(page, ".hero .state", "failed");
    await expectText(page, ".request", "Approving lets it write stray");
    await find(page, ".request button", "Approve").click();
    await expectText(page, ".hero .state", "verified");
    await expectText(page, "#evidence .event", "the user let p write stray");
  },

  async cancel(page) {
    await find(page, "#next button", "Cancel run").click();
    await expectText(page, ".hero .state", "cancelled");
    await expectText(page, "#cause", "cancelled by the user");
  },
};
