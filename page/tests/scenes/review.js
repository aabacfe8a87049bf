// The review screen. tests/e2e/viewer/review.rs creates the runs.

import assert from "node:assert/strict";
import { expectCount, expectText, find, sh } from "../helpers.js";

/** @import { Page } from "playwright-core" */

/** @type {(page: Page) => Promise<void>} */
async function openReview(page) {
  await find(page, "a", "Review the change").click();
  await page.locator(".review-file").first().waitFor();
}

/** @type {(path: string) => string} */
const file = (path) => `.review-file[aria-label="${path}"]`;

/** @type {(page: Page, path: string) => Promise<void>} */
const goToFile = (page, path) => page.locator(`.listed-file[title*="${path}"]`).click();

/** @type {(page: Page, name: string) => Promise<void>} */
const press = (page, name) => page.getByRole("button", { name, exact: true }).first().click();

/** Waits until the screen shows the verified change of a run that continues another.
 * @type {(page: Page, action: () => Promise<void>) => Promise<void>} */
async function startsNewRun(page, action) {
  const before = page.url().split("/review")[0] ?? "";
  await action();
  await page.waitForURL((url) => !url.href.startsWith(before));
  await expectText(
    page,
    ".hero",
    new RegExp(`verified.*continues run ${before.split("/").at(-1)?.slice(0, 8)}`),
  );
  await page.locator("#review-actions").waitFor();
}

/** @type {import("../helpers.js").Scenes} */
export const scenes = {
  async reviewFiles(page, url) {
    await openReview(page);
    await expectText(page, "#review-totals", "10 files from 2 packages +12,007 −6");
    await expectCount(page, ".listed-file", 10);
    await expectText(page, "#review-evidence", "Nothing breaks", "Proved: check two");
    await expectText(page, "#review-evidence .result", /pass\s*two/, /pass\s*target/);

    // Binary files and lock files start folded.
    for (const [path, label] of Object.entries({
      "Cargo.lock": "lock file",
      "logo.gif": "binary",
    })) {
      await expectText(page, `${file(path)} > header`, label, "core");
      await expectCount(page, `${file(path)} [aria-expanded=false]`, 1);
    }
    await goToFile(page, "Cargo.lock");
    await expectText(page, `${file("Cargo.lock")} .diff-code-insert`, "version = 2");
    await goToFile(page, "logo.gif");
    await expectText(page, file("logo.gif"), "After: 42 bytes");
    await page.waitForFunction(() => document.querySelector("img")?.naturalWidth === 1);

    await goToFile(page, "new name.txt");
    await expectText(page, file("new name.txt"), "old-name.txt → new name.txt", "renamed", "+1");
    await expectText(page, `${file("new name.txt")} .diff-code-insert`, "moved 51");
    await expectText(page, `${file("gone.txt")} > header`, "deleted", "−1");
    await expectText(page, `${file("tool.sh")} > header`, "now executable");
    await goToFile(page, "windows.txt");
    await expectText(page, `${file("windows.txt")} .diff-code-insert`, /^three$/);

    await goToFile(page, "alert(2)");
    const markup = "</script><img src=x onerror=alert(1)>␛[31m<U+202E>";
    await expectText(page, ".diff-code-insert", markup);
    await expectText(page, ".review-file", "The file has no line break at its end.");
    await expectCount(page, "img", 1);

    const large = file("a-large.txt");
    await goToFile(page, "a-large.txt");
    await expectCount(page, `${large} .diff-line`, 1000);
    await press(page, "Show 1,000 more lines");
    await expectText(page, `${large} .diff-code`, /megabyte: 2000$/);
    await page.locator(`${large} .fold`).click();
    await expectCount(page, `${large} .diff-line`, 0);

    // This hunk is inside a string that starts above it.
    await goToFile(page, "src/doc.py");
    await expectText(page, `${file("src/doc.py")} .diff-code-insert .syntax-string`, "if");

    const main = file("src/main.rs");
    await goToFile(page, "src/main.rs");
    await page.reload();
    await expectText(page, `${main} .packages`, "core", "polish");
    await expectText(page, `${main} .syntax-keyword`, "let");
    await expectText(page, `${main} .diff-code-insert .diff-code-edit`, /^2$/);
    await expectCount(page, `${main} .diff-line`, 11);
    await find(page, `${main} button`, "↑ Last 20").click();
    await expectText(page, `${main} .diff-line`, /^3838\s+let a37 = 1;$/);
    await press(page, "Show 37 unchanged lines");
    await press(page, "Show 56 unchanged lines");
    await expectCount(page, `${main} .diff-line`, 124);
    await press(page, "Side by side");
    await expectText(page, `${main} .diff-line`, /^61\s+let a60 = 1;61\s+let a60 = 2;$/);

    await goToFile(page, "src/main.rs");
    await page.keyboard.press("k");
    await page.locator(`${file("src/doc.py")}:focus`).waitFor();
    await press(page, "Fold files");
    await expectCount(page, ".diff-line", 0);

    // A saved file is read-only.
    const isLive = url.startsWith("http");
    await expectCount(page, "#review-actions", Number(isLive));
    await expectCount(page, "#review-comments", Number(isLive));
    await page.setViewportSize({ width: 390, height: 800 });
    await goToFile(page, "src/main.rs");
    await expectText(page, `${main} .diff-code`, "a60");
    assert.equal((await page.locator("button.line-number").count()) > 0, isLive);
    assert.ok((await page.evaluate(() => document.documentElement.scrollWidth)) <= 390);
  },

  async attemptDiff(page) {
    await find(page, "#timeline .bar", "attempt 1").click();
    await expectText(
      page,
      "#inspector .unified-diff > details",
      "old-name.txt → new name.txt",
      /logo\.gif.*This is a binary file\.$/s,
      /a-large\.txt.*Lines added: 12000/s,
      /windows\.txt.*three/s,
    );
  },

  async reviewManyFiles(page) {
    await openReview(page);
    await expectText(page, "#review-totals", "1,000 files from 1 package +40,000");
    await expectText(page, ".diff-code", "file 0001 line 40");
    await press(page, "Next");
    await expectText(page, ".diff-code", "file 0101 line 1");

    await page.locator("#review-files .scroller").evaluate((list) => list.scrollTo(0, 1e6));
    await goToFile(page, "f0990.txt");
    await expectText(page, ".pages", "Files 901 to 1,000 of 1,000");
    await expectText(page, ".diff-code", "file 0989 line 1", "file 0990 line 1");
    // The files above it have been loaded, and have not pushed it away.
    await expectText(page, ".listed-file[aria-current=true]", "f0990.txt");

    await page.keyboard.press("/");
    await page.keyboard.type("f0567");
    await expectText(page, "#review-files", "1 of 1,000 files");
    await expectText(page, ".diff-code", "file 0567 line 1");
  },

  async reviewComments(page) {
    await openReview(page);
    const send = page.getByRole("button", { name: "Send as one revision" });
    assert.ok(await send.isDisabled());

    const api = file("api.txt");
    await page.locator(`${api} .line-number[tabindex="0"]`).focus();
    for (const key of ["ArrowDown", "Enter"]) await page.keyboard.press(key);
    await page.locator(`${api} textarea:focus`).fill("This was needed");
    await page.locator(`${api} .diff-gutter-insert .line-number`).click();
    await page.locator(`${api} textarea:focus`).pressSequentially("Say <b>why</b>,\nin two lines");
    await find(page, `${file("web.txt")} button`, /^Comment$/).click();
    await page.locator("textarea:focus").fill("Do not use dummy-secret-value");
    await page.locator(`${file("docs.txt")} .line-number`).click();
    await page.locator("textarea:focus").fill("Never mind");
    await page.getByLabel("Comment on the whole change").fill("x".repeat(100_001));

    await send.click();
    await expectText(page, "#review-comments .alert", "longer than 100000 bytes");
    await page.getByLabel("Comment on the whole change").fill("Keep it short");

    await page.reload();
    await expectCount(page, ".listed-comment", 4);
    await press(page, "Side by side");
    const kept = page.getByRole("textbox", { name: "Comment on api.txt, line 2" });
    assert.equal(await kept.inputValue(), "Say <b>why</b>,\nin two lines");
    await press(page, "Delete the comment on docs.txt, line 1");
    await expectText(page, "#review-comments", "This goes to 2 packages: api, web.");

    await startsNewRun(page, () => send.click());
    await find(page, ".hero a", /^run/).click();
    await expectText(page, "main:not(#review-screen) .hero", "continues run");
    await page.goBack();
    await expectText(page, "#review-totals", "4 files from 3 packages");
    await press(page, "Only this revision");
    await expectText(page, "#review-totals", "3 files from 2 packages");
    await expectText(page, `${file("web.txt")} > header`, "+1");

    await page.goBack();
    await expectText(page, "#review-totals", "3 files from 3 packages");
    await expectCount(page, ".listed-comment", 0);
  },

  async reviewMerge(page) {
    await openReview(page);
    sh("echo mine > web.txt");
    await press(page, "Merge into main");
    await expectText(page, "#review-actions .alert", "web.txt");
    assert.equal(sh("cat web.txt; rm web.txt"), "mine");

    // The branch moves after the button has been pressed, and before the server gets the request.
    await page.route(
      "**/review/actions",
      async (route) => {
        await expectText(page, "#review-actions", "Merging…");
        sh("echo 1 > other; git add other; git commit -qm Meanwhile");
        await route.continue();
      },
      { times: 1 },
    );
    await press(page, "Merge into main");
    await expectText(page, "#review-actions", "nothing was merged", "main has moved");
    assert.equal(sh("git log -1 --format=%s"), "Meanwhile");

    await startsNewRun(page, () => press(page, "Rebase onto main"));
    await page.getByLabel("as one commit").check();
    await press(page, "Merge into main");
    await expectText(page, "#review-actions", "This change is merged into main.");
    await page.reload();
    await expectText(page, "#review-actions", "This change is merged into main.");
  },

  async reviewUncommitted(page) {
    await openReview(page);
    await expectText(page, "#review-totals", "3 files");
    sh("echo changed > mine.txt");
    await press(page, "Apply to your files");
    await expectText(page, "#review-actions .alert", "nothing was merged");
    await startsNewRun(page, () => press(page, "Rebase"));
    await press(page, "Apply to your files");
    await expectText(page, "#review-actions", "Nothing is committed.");
    assert.doesNotMatch(await page.locator("#review-actions").innerText(), /pull request/);
  },

  async reviewPullRequest(page) {
    await openReview(page);
    await press(page, "Open a pull request");
    await expectText(page, "#review-actions .alert", "push the base first");
    sh("git push -q origin main");
    await page.getByLabel("as a draft").check();
    await press(page, "Open a pull request");
    await expectText(page, "#review-actions a[href]", "acme/shop/pull/1");
    await expectCount(page, "#review-actions .alert", 0);
  },

  async reviewPartial(page) {
    await openReview(page);
    await expectText(
      page,
      "#review-progress",
      "no verified change",
      "2 of 3 packages passed",
      "web: attempt failed",
    );
    await expectText(page, `${file("api.txt")} .diff-code-insert`, "more");
    await expectCount(page, "#review-actions, #review-comments, button.line-number", 0);
  },

  async reviewAsTenant(page) {
    await openReview(page);
    await expectText(page, "#review-actions", "only the operator can merge");
    assert.equal(await page.getByRole("button", { name: /^Merge/ }).count(), 0);
    await page.locator(`${file("web.txt")} .line-number`).click();
    await page.locator("textarea:focus").fill("Once more");
    await startsNewRun(page, () => press(page, "Send as one revision"));
    await expectText(page, `${file("web.txt")} > header`, "+2");

    sh("echo 1 > other; git add other; git commit -qm Meanwhile; git push -q origin main");
    await startsNewRun(page, () => press(page, "Rebase"));
    await press(page, "Open or update the pull request");
    await expectText(page, "#review-actions a[href]", "acme/shop/pull/1");
  },
};
