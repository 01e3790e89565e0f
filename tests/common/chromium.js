// Starts the system's Chromium, which can reach only 127.0.0.1.

const fs = require("node:fs");
const path = require("node:path");
const { chromium } = require("playwright-core");

const QUIET = ["--disable-gpu", "--disable-quic", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"];

/** @returns {Promise<import("playwright-core").Browser>} */
exports.launch = () => {
  const places = process.env.PATH.split(path.delimiter).map((directory) => path.join(directory, "chromium"));
  const executablePath = places.find((place) => fs.existsSync(place));
  if (!executablePath) throw new Error("chromium is not on PATH");
  return chromium.launch({ executablePath, args: QUIET });
};
