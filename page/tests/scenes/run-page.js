// Times, costs, proofs, output, names and the focus. tests/e2e/viewer/run_page.rs creates the runs.

import assert from "node:assert/strict";
import { writeFileSync } from "node:fs";
import { expectCount, expectText, find } from "../helpers.js";

/** Matches a duration of two seconds or more. */
const TWO_SECONDS_OR_MORE = String.raw`(([2-9]|\d\d)(\.\d+)?s|\d+m\d\ds)`;

/** @type {(box: HTMLElement) => boolean} */
const isScrolledToEnd = (box) =>
  box.scrollTop > 0 && box.scrollHeight - box.scrollTop - box.clientHeight < 2;

/** @type {import("../helpers.js").Scenes} */
export const scenes = {
  async cancelTime(page) {
    await expectText(page, "#cause", new RegExp(` at ${TWO_SECONDS_OR_MORE}cancelled by the user`));
  },

  async killTime(page) {
    await expectText(page, "#cause", new RegExp(`second · attempt 1 after ${TWO_SECONDS_OR_MORE}`));
    await find(page, "#next button", "Resume run").click();
    await expectText(page, ".hero .state", "verified");
    const words = `a crash, which had cut off attempt 1 of package second after ${TWO_SECONDS_OR_MORE}`;
    await expectText(page, "#cause", new RegExp(words));
    const bar = page.locator(".bar[title^='second · attempt 1']");
    assert.match((await bar.getAttribute("title")) ?? "", new RegExp(` · ${TWO_SECONDS_OR_MORE}$`));
  },

  async candidates(page) {
    await expectText(page, "#cost .cost-row:nth-child(1)", /^three.*\$0\.60$/);
    await expectText(page, "#cost .cost-row:nth-child(2)", /^one.*\$0\.50$/);
    await expectCount(page, "#cost .cost-row", 2);
    await expectText(page, "#timeline .lane", "three/2chosen");
    await expectCount(page, "#timeline .lane small", 1);
    await find(page, "#cost button", "attempt").click();
    await expectText(page, "#cost .cost-row", "three/2 · attempt 1 (chosen)");
    await find(page, "#graph .node", "three").click();
    await expectText(page, "#inspector .facts", "2 of 3 was chosen");
  },

  async secondChances(page) {
    await expectText(page, "#evidence .gate", /^passrightNothing is wrong.*check done passed/);
    await find(page, "#graph .node", "listed").click();
    await expectText(page, "#inspector .facts", /cheap: 1 attempt.*strong: 1 attempt.*succeeded/s);
    await expectText(page, "#inspector .event-link.bad", "attempt 1 by cheap");
    await find(page, "#graph .node", "reviewed").click();
    await expectText(page, "#inspector .facts", "1 revision asked for, and a revision was kept");
    await expectText(page, "#inspector .event-link", /reviewer · review.*Improve it/);
    await find(page, "#graph .node", "compared").click();
    await expectText(page, "#inspector .facts", "of 2 was chosen by the judge");
    await expectText(page, "#inspector .event-link", /comparer · comparison.*prefers candidate/);
    await page.locator(".review-banner").click();
    await expectText(page, "#review-evidence summary", "pass Nothing is wrong");
  },

  async liveProof(page) {
    await expectText(page, "#events .event", /gate.*check proof exited with 1 on tree/);
    await expectText(page, ".hero .state", "running");
    assert.equal(await page.locator("#events .event.bad, #timeline .bad").count(), 0);
    writeFileSync(process.env.CUE ?? "", "go");
    await expectText(page, ".hero .state", "verified");
    assert.equal(await page.locator("#events .event.bad, #timeline .bad").count(), 0);
  },

  async longOutput(page) {
    await expectText(page, "#cause .tail", "error: the real cause");
    assert.ok(await page.locator("#cause .tail").evaluate(isScrolledToEnd));

    await page.getByRole("searchbox").fill("needle nowhere");
    await expectText(page, "#events", "No event matches");
    // One of these words is in the output, and the other is in the event's description.
    await page.getByRole("searchbox").fill("NEEDLE failed");
    await expectText(page, "#events .event mark", "A Needle in the output");
    await page.locator("#events .event").first().click();
    await expectText(page, "#inspector .output pre", "error: the real cause");
    assert.ok(await page.locator("#inspector .output pre").first().evaluate(isScrolledToEnd));
  },

  async failureInSight(page) {
    for (const [box, failed] of Object.entries({
      "#graph .drawing": ".node.bad",
      "#timeline .scroller": ".bar.bad",
    })) {
      const inner = await page.locator(box).locator(failed).boundingBox();
      const outer = await page.locator(box).boundingBox();
      assert.ok(inner && outer);
      assert.ok(inner.x >= outer.x && inner.x < outer.x + outer.width, box);
      assert.ok(inner.y >= outer.y && inner.y < outer.y + outer.height, box);
    }
  },

  async namesAndFocus(page) {
    const focusedId = () => page.evaluate(() => document.activeElement?.id);
    const nodes = page.locator("#graph .node");
    for (const [index, name] of ["handlers-01", "handlers-02"].entries()) {
      await nodes.nth(index).press("Enter");
      await expectText(page, "#inspector h2", name);
      assert.equal(await focusedId(), "inspector");
    }
    await page.locator("#inspector .event-link").first().press("Enter");
    await expectText(page, "#inspector h2", "attempt 1");
    assert.equal(await focusedId(), "inspector");
    await page.keyboard.press("Escape");
    await expectText(page, "#graph .node:focus", "handlers-02");

    for (const width of [1440, 390]) {
      await page.setViewportSize({ width, height: 900 });
      for (const section of ["graph", "timeline", "cost", "events"]) {
        const names = page.locator(`#${section} .name`).filter({ hasText: "handlers-0" });
        const areWhole = await names.evaluateAll((elements) =>
          elements.map(
            (name) =>
              name.scrollWidth <= name.clientWidth && name.scrollHeight <= name.clientHeight + 2,
          ),
        );
        assert.ok(areWhole.length >= 3 && !areWhole.includes(false), `${section} at ${width}`);
      }
    }
  },
};
