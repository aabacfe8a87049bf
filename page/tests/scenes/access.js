// Who may use the page, and what it shows to a user whose token is refused.

import assert from "node:assert/strict";
import { spawn } from "node:child_process";
import { once } from "node:events";
import { createServer } from "node:http";
import { createInterface } from "node:readline";
import { TIMEOUT_MS } from "../browser.js";
import { expectCount, expectText, expectTitle, find, sh } from "../helpers.js";

/** @import { Page } from "playwright-core" */

/** @type {(page: Page, token: string) => Promise<void>} */
async function signIn(page, token) {
  await page.getByLabel("Token").fill(token);
  await page.keyboard.press("Enter");
}

/** @type {(page: Page, text: string) => Promise<void>} */
async function expectAbsent(page, text) {
  assert.ok(!(await page.locator("#page").innerText()).includes(text), `the page shows ${text}`);
  await page.waitForFunction((text) => !document.title.includes(text), text);
}

/** Starts a `ropewalk ui` that the scene can stop, and returns it with the address that it prints.
 * @param {string} listen */
async function startUi(listen) {
  const ui = spawn(process.env.ROPEWALK ?? "", ["ui", "--listen", listen], {
    stdio: ["ignore", "pipe", "ignore"],
  });
  process.on("exit", () => ui.kill());
  const [url] = await once(createInterface(ui.stdout), "line");
  const stop = () => {
    ui.kill();
    return once(ui, "exit");
  };
  return { url: String(url), stop };
}

/** @type {import("../helpers.js").Scenes} */
export const scenes = {
  /** Another site in the same browser is refused, even if it knows the address, run and token. */
  async stranger(page, url) {
    await expectText(page, ".hero .state", "running");
    const { origin, hash } = new URL(url);
    const viewer = {
      origin,
      token: hash.replace("#token=", ""),
      run: page.url().split("/").at(-1),
    };
    const site = createServer((_, response) => response.end("another site")).listen(0, "127.0.0.1");
    await once(site, "listening");
    site.unref();
    const other = await page.context().newPage();
    await other.goto(
      `http://127.0.0.1:${/** @type {import("node:net").AddressInfo} */ (site.address()).port}`,
    );

    const posted = other.waitForResponse((response) => response.request().method() === "POST");
    const outcomes = await other.evaluate(async ({ origin, token, run }) => {
      const headers = { authorization: `Bearer ${token}` };
      const cancel = `${origin}/ui/runs/${run}/cancel`;
      const form = Object.assign(document.createElement("form"), {
        action: cancel,
        method: "POST",
        target: "a",
      });
      const frames = ["a", "b"].map((name) =>
        Object.assign(document.createElement("iframe"), { name }),
      );
      document.body.append(form, ...frames);
      form.submit();
      await new Promise((onload) => Object.assign(frames[1] ?? {}, { onload, src: origin }));
      const requests = [
        fetch(`${origin}/ui/runs`, { headers }),
        fetch(cancel, { method: "POST", headers }),
      ];
      return (await Promise.allSettled(requests)).map(({ status }) => status);
    }, viewer);
    assert.deepEqual(outcomes, ["rejected", "rejected"]);
    assert.equal((await posted).status(), 403);
    assert.equal(await other.frameLocator("[name=b]").locator("#page").count(), 0);

    const tokenless = await page.context().browser()?.newPage();
    assert.ok(tokenless);
    tokenless.setDefaultTimeout(TIMEOUT_MS);
    await tokenless.goto(origin);
    await tokenless.getByLabel("Token").fill("a guess");
    await tokenless.keyboard.press("Enter");
    await expectText(tokenless, ".alert", "unknown or revoked");
    await tokenless.getByLabel("Token").fill(viewer.token);
    await tokenless.keyboard.press("Enter");
    await expectText(tokenless, ".entry", "Two steps");
    site.closeAllConnections();
  },

  async tenants(page) {
    const [web = "", data = ""] = ["web", "data"].map((name) =>
      sh(`$ROPEWALK token create ${name}`),
    );
    const ui = await startUi("127.0.0.1:0");
    await page.goto(ui.url);
    await page.locator(".entry").click();
    await expectText(page, "#account", "Signed in as operator");
    await expectText(page, "h1", "Private to web");

    // Signing out also signs out the other tabs that use the token of the address.
    const otherTab = await page.context().newPage();
    await otherTab.goto(page.url());
    await expectText(otherTab, "h1", "Private to web");
    await find(otherTab, "#account button", "Sign out").click();
    await otherTab.close();
    await expectText(page, "h1", "Sign in");
    await expectAbsent(page, "Private to web");
    await page.reload();

    await signIn(page, web);
    await expectText(page, "#account", "Signed in as web");
    await expectText(page, "h1", "Private to web");
    await find(page, "#account button", "Sign out").click();
    await signIn(page, data);
    await expectText(page, "#account", "Signed in as data");
    await expectText(page, ".alert", "there is no such run");
    await expectAbsent(page, "Private to web");

    await find(page, "#account button", "Sign out").click();
    await signIn(page, web);
    await expectText(page, "h1", "Private to web");
    /** @type {{ id: string, tenant: string }[]} */
    const tokens = JSON.parse(sh("$ROPEWALK token list --json"));
    sh(`$ROPEWALK token revoke ${tokens.findLast(({ tenant }) => tenant === "web")?.id}`);
    await expectText(page, ".alert", "unknown or revoked");
    await expectAbsent(page, "Private to web");

    // The run does not come back when requests start to fail for another reason.
    await ui.stop();
    await signIn(page, web);
    await expectText(page, ".alert", "does not answer");
    await expectAbsent(page, "Private to web");
  },

  async restart(page) {
    const first = await startUi("127.0.0.1:0");
    await page.goto(first.url);
    await page.locator(".entry").click();
    await expectTitle(page, "(1) failed: Stray");
    await first.stop();
    await expectText(page, ".alert", "run it again and open the new address");

    const second = await startUi(new URL(first.url).host);
    await expectText(page, ".sign-in .alert", /has expired.*Open the new address/);
    await expectAbsent(page, "Stray");
    await signIn(page, second.url);
    await expectText(page, "h1", "Stray");
    await second.stop();
  },

  async retry(page) {
    await expectText(page, ".hero .state", "failed");
    let isBroken = true;
    await page.route(/\/(lanes|texts)\//, (route) => (isBroken ? route.abort() : route.continue()));
    await page.keyboard.press("e");
    await expectText(page, "#inspector .alert", "does not answer");
    isBroken = false;
    await expectCount(page, ".alert", 0);
    await expectText(page, "#inspector .violation", "stray");
  },

  async foreignLink(page, url) {
    await page.keyboard.press("e");
    await expectCount(page, "#inspector", 1);
    await page.goto(`${url}#/runs/${"0".repeat(32)}/event/1`);
    await expectText(page, ".alert", "This link is for run 00000000, but this file holds run");
    await expectCount(page, "#inspector", 0);
    await expectText(page, "h1", "Stray");
  },
};
