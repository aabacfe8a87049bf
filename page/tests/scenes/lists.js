// The lists of runs, queued runs and experiments.

import { expectCount, expectText, find } from "../helpers.js";

/** @type {import("../helpers.js").Scenes} */
export const scenes = {
  async lists(page) {
    await find(page, ".top a", "Runs").click();
    await expectCount(page, ".entry", 3);
    await expectText(page, ".entry", "trial 1 of only");
    await page.getByRole("searchbox").fill(`${process.cwd()} only`);
    await expectCount(page, ".entry", 1);
    await page.getByRole("searchbox").fill("");
    await find(page, ".choice button", "failed").click();
    await expectCount(page, ".entry", 1);
    await expectText(page, ".entry", "Stray");

    await find(page, ".top a", "Queue").click();
    await expectText(page, ".entry", /queued.*Two steps/);
    await expectCount(page, ".entry", 1);

    await find(page, ".top a", "Experiments").click();
    await find(page, ".entry", "trial.toml").click();
    await page.frameLocator("iframe").getByText("1 arm × 1 plan × 1 trial").waitFor();
    await find(page, "#trials .entry", "only").click();
    await expectText(page, ".hero", /verified.*Two steps/);
  },
};
