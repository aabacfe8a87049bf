// Starts the machine's Chromium, headless and without GPU or QUIC.

import { execFileSync } from "node:child_process";
import { chromium } from "playwright-core";

/** This is long enough for a busy machine. Its only purpose is to turn a hang into a failure. */
export const TIMEOUT_MS = 30_000;

export const launch = () =>
  chromium.launch({
    executablePath: execFileSync("sh", ["-c", "command -v chromium"], { encoding: "utf8" }).trim(),
    args: ["--disable-gpu", "--disable-quic"],
    timeout: TIMEOUT_MS,
  });
