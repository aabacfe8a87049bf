// Who may use the page, and what it shows to a user whose token is refused.

import assert from "node:assert/strict";
import { once } from "node:events";
import { createServer } from "node:http";
import { TIMEOUT_MS } from "../browser.js";
import { expectText } from "../helpers.js";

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
};
