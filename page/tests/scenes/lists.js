// The lists of runs, queued runs and experiments.

import assert from "node:assert/strict";
import { writeFileSync } from "node:fs";
import { expectCount, expectText, expectTitle, find } from "../helpers.js";

/** @type {(page: import("playwright-core").Page, selector: string) => Promise<string[]>} */
const goalsIn = (page, selector) => page.locator(`${selector} .entry b`).allTextContents();

/** @type {import("../helpers.js").Scenes} */
export const listScenes = {
  async lists(page) {
    await expectText(page, ".entry", "Stray", "Two steps");
    await expectCount(page, ".entry", 2);
    await page.getByLabel("Show trials").check();
    await expectText(page, ".entry", "trial 1 of only");
    await page.getByRole("searchbox").fill(`${process.cwd()} only`);
    await expectCount(page, ".entry", 1);
    await page.getByRole("searchbox").fill("");
    await find(page, ".choice button", "failed").click();
    await expectText(page, ".entry", "Stray");
    await expectCount(page, ".entry", 1);

    await find(page, ".top a", "Queue").click();
    await expectText(page, "#queue .entry", /queued.*Two steps/);
    await expectCount(page, ".entry", 1);

    await find(page, ".top a", "Experiments").click();
    await find(page, "#experiments .entry", "trial.toml").click();
    await page.frameLocator("iframe").getByText("1 arm × 1 plan × 1 trial").waitFor();
    await find(page, "#trials .entry", "only").click();
    await expectText(page, ".hero", /verified.*Two steps/);
  },

  /** The two runs that wait are older than all the runs on the first page. */
  async needsYou(page) {
    await expectText(
      page,
      "#needs-you .entry",
      /question.*p asks: Which spelling is meant\? Other packages are still working/,
      /approval.*The change of p needs your approval/,
    );
    assert.deepEqual((await goalsIn(page, "main")).slice(0, 3), ["Spell it", "Stray", "Newer"]);
    await expectTitle(page, "(2) Runs");
    await find(page, ".top a", "Queue").click();
    await expectTitle(page, "(2) Queue");
    await page.goBack();

    await find(page, ".waiting-run", "Stray").getByText("Dismiss").click();
    await expectTitle(page, "(1) Runs");
    await expectCount(page, "#needs-you .entry", 1);
    await find(page, "button", "Show more").click();
    await expectText(page, "#runs .entry", "Stray", "Forbidden");
    await expectCount(page, ".entry", 109);
  },

  async searchAndBack(page) {
    await expectCount(page, "#runs .entry", 100);
    await page.keyboard.press("/");
    await page.getByRole("searchbox").fill("änderung DIE");
    await expectCount(page, ".entry", 1);
    await expectText(page, ".entry", "Die älteste Änderung");
    await find(page, ".choice button", "verified").click();
    await page.locator(".entry").click();
    await expectText(page, ".hero h1", "Die älteste Änderung");
    await page.goBack();
    await expectText(page, ".choice [aria-pressed=true]", "verified");
    assert.equal(await page.getByRole("searchbox").inputValue(), "änderung DIE");
    await expectCount(page, ".entry", 1);

    await find(page, ".top a", "Runs").click();
    await find(page, "button", "Show more").click();
    const row = page.locator("#runs .entry").nth(102);
    await row.scrollIntoViewIfNeeded();
    const position = await page.evaluate(() => scrollY);
    assert.ok(position > 3000);
    const expectPosition = () =>
      page.waitForFunction((wanted) => Math.abs(scrollY - wanted) < 2, position);
    await row.click();
    await expectText(page, ".hero h1", "Newer");
    await page.goBack();
    await expectPosition();
    await page.reload();
    await expectPosition();
  },

  async listsRetry(page) {
    await expectText(page, ".entry", "Stray");
    let isBroken = true;
    await page.route(/\/ui\/(runs|queue|experiments)/, (route) =>
      isBroken ? route.abort() : route.continue(),
    );
    // A search that fails keeps the field, so that the user can go on typing.
    await page.getByRole("searchbox").fill("no such goal");
    await expectText(page, ".alert", "does not answer");
    assert.equal(await page.getByRole("searchbox").inputValue(), "no such goal");
    isBroken = false;
    await expectText(page, ".empty", "No run matches");

    const textsByScreen = { Queue: "The queue is empty", Experiments: "None yet", Runs: "Stray" };
    for (const [screen, text] of Object.entries(textsByScreen)) {
      isBroken = true;
      await find(page, ".top a", screen).click();
      await expectText(page, ".alert", "does not answer");
      isBroken = false;
      await expectText(page, "main", text);
      await expectCount(page, ".alert", 0);
    }
  },

  async queueWithoutDaemon(page) {
    await find(page, ".top a", "Queue").click();
    await expectText(page, "#daemons", "No daemon is running", "ropewalk serve");
    assert.deepEqual(await goalsIn(page, "#queue"), ["First", "Second", "Third", "Last"]);
    await expectText(
      page,
      "#queue .entry",
      /First.*Waiting for \d+[sm].*turn 1.*priority 5/,
      /Last.*turn 4.*priority -1/,
    );
  },

  async queueWithDaemon(page) {
    await find(page, ".top a", "Queue").click();
    await expectText(page, "#daemons", "1 daemon is running, and can drive 1 run at once");
    await expectCount(page, "#pause", 0);
    await expectText(page, "#queue .entry", /running.*First/, /Second.*turn 1/);
    await page.getByRole("searchbox").fill("last");
    await expectCount(page, ".entry", 1);
    await expectText(page, "#queue .entry", /Last.*turn 3/);
  },

  async pausedQueue(page) {
    await find(page, ".top a", "Queue").click();
    await expectText(page, "#pause", "The queue is paused, so no run will start.");
  },

  async runningExperiment(page) {
    await find(page, ".top a", "Experiments").click();
    await find(page, "#experiments .entry", /running.*arms.toml.*trial 1 of 16/).click();
    await find(page, "#trials .entry", /running.*careful/).click();
    await expectText(page, "#trial", "trial 1 of the arm careful on plan.toml");
    await find(page, "#trial a", "arms.toml").click();
    await expectText(page, "#progress", "running");
  },

  async experimentToItsEnd(page) {
    await find(page, ".top a", "Experiments").click();
    await find(page, "#experiments .entry", "running").click();
    await expectText(page, "#progress", "No arm is clearly ahead yet");
    writeFileSync(process.env.CUE ?? "", "go");
    await expectText(page, "#progress", /complete.*Winner: careful/);
    await page.frameLocator("iframe").getByText("careful beats idle").waitFor();
    await expectCount(page, "#trials .entry", 16);
    await page.goBack();
    await expectText(
      page,
      "#experiments .entry",
      /Winner: careful.*careful: 8 of 8 verified · idle: 0 of 8 verified/,
    );
  },
};
