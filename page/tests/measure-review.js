// `node measure-review.js RUN URL...` measures how fast the review of a large change opens.
// benches/viewer.rs runs it.

import { launch } from "./browser.js";

const [run, ...urls] = process.argv.slice(2);
const browser = await launch();
for (const url of urls) {
  const page = await browser.newPage({ viewport: { width: 1440, height: 900 } });
  // The live page is opened once first to save its token. That does not load the run's change.
  if (url.startsWith("http")) await page.goto(url);
  await page.goto("about:blank");
  await page.goto(`${url.split("#")[0]}#/runs/${run}/review`, { waitUntil: "commit" });
  const [openedMs = 0, jumpedMs = 0] = await page.evaluate(async () => {
    /** Waits until `isShown` holds and no file in the window is still loading.
     * @param {() => unknown} isShown */
    const drawn = async (isShown) => {
      const isLoading = () =>
        [...document.querySelectorAll(".loading")]
          .map((element) => element.getBoundingClientRect())
          .some(({ top, bottom }) => bottom > 0 && top < innerHeight);
      while (!isShown() || isLoading()) await new Promise(requestAnimationFrame);
      await new Promise(requestAnimationFrame);
      return performance.now();
    };
    const opened = await drawn(() => document.querySelector(".diff-line"));
    document.querySelector("#review-files .scroller")?.scrollTo(0, 1e9);
    const firstListed = document.querySelector(".listed-file");
    const scrolled = await drawn(() => !firstListed?.isConnected);
    [...document.querySelectorAll("a")].findLast((link) => link.matches(".listed-file"))?.click();
    const jumped = await drawn(() => document.querySelector(".review-file:focus .diff-line"));
    return [opened, jumped - scrolled];
  });
  const size = await page.locator("#review-totals").innerText();
  console.log(
    `${new URL(url).protocol} ${size.split(" ·")[0]} open in ${openedMs.toFixed(0)} ms, ` +
      `and the last file in ${jumpedMs.toFixed(0)} ms`,
  );
  await page.close();
}
await browser.close();
