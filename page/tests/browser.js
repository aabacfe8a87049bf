// Starts the machine's Chromium, or its Firefox if `$ROPEWALK_TEST_BROWSER` is `firefox`. Either
// one runs headless, and makes no connections of its own.

import { execFileSync } from "node:child_process";
import { chromium, firefox } from "playwright-core";

/** This is long enough for a busy machine. Its only purpose is to turn a hang into a failure. */
export const TIMEOUT_MS = 45_000;

export const isFirefox = process.env.ROPEWALK_TEST_BROWSER === "firefox";

/** @param {string} script */
const pathFrom = (script) => execFileSync("sh", ["-c", script], { encoding: "utf8" }).trim();

const launchChromium = () =>
  chromium.launch({
    executablePath: pathFrom("command -v chromium"),
    // Playwright itself passes the flags that turn off updates, sync and background networking.
    args: [
      "--disable-gpu",
      "--disable-quic",
      "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    ],
    timeout: TIMEOUT_MS,
  });

const launchFirefox = () =>
  firefox.launch({
    // This channel drives an unpatched Firefox, over WebDriver BiDi. Playwright 1.66 sends a command
    // that Firefox 153 does not know, so package.json has an earlier version.
    channel: "moz-firefox",
    executablePath: pathFrom("command -v firefox-esr"),
    // Playwright's profile turns off updates and telemetry. With no name lookups, the services that
    // remain cannot connect either.
    firefoxUserPrefs: {
      "network.dns.disabled": true,
      "network.trr.mode": 5,
      "network.captive-portal-service.enabled": false,
      "network.connectivity-service.enabled": false,
    },
    timeout: TIMEOUT_MS,
  });

export const launch = isFirefox ? launchFirefox : launchChromium;
