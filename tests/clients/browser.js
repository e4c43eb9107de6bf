// Opens the chat page in the installed Chromium, and fails a test whose page throws or asks for anything outside.
import assert from "node:assert/strict";
import { existsSync } from "node:fs";
import { delimiter, join } from "node:path";
import { after, before } from "node:test";
import { chromium } from "playwright-core";
import { startServer } from "./server.js";

/** @import { TestContext } from "node:test" */
/** @import { Browser, Page } from "playwright-core" */

function launchBrowser() {
  const folders = (process.env.PATH ?? "").split(delimiter);
  const executablePath = folders.map((folder) => join(folder, "chromium")).find(existsSync);
  if (!executablePath) throw new Error("There is no chromium on PATH.");
  return chromium.launch({ executablePath, args: ["--disable-gpu", "--disable-quic"] });
}

/**
 * @param {TestContext} test
 * @param {Browser} browser
 * @param {string} url
 */
async function openPage(test, browser, url) {
  const page = await browser.newPage();
  /** @type {string[]} */
  const faults = [];
  page.on("pageerror", (error) => faults.push(error.message));
  page.on("console", (message) => {
    if (/Content.Security.Policy|MIME/.test(message.text())) faults.push(message.text());
  });
  await page.route(
    (address) => address.origin !== url,
    (route) => {
      faults.push(`outside request: ${route.request().url()}`);
      return route.abort();
    },
  );
  test.after(async () => {
    await page.close();
    assert.deepEqual(faults, []);
  });
  await page.goto(url);
  return page;
}

/**
 * Gives the suite a server and a browser. Returns a function that opens a fresh page for one test.
 * @param {string[]} serverOptions
 */
export function usePages(...serverOptions) {
  /** @type {Awaited<ReturnType<typeof startServer>> | undefined} */
  let server;
  /** @type {Browser | undefined} */
  let browser;
  before(async () => {
    server = await startServer(...serverOptions);
    browser = await launchBrowser();
  });
  after(async () => {
    await browser?.close();
    await server?.stop();
  });
  return (/** @type {TestContext} */ test) => {
    assert.ok(server && browser);
    return openPage(test, browser, server.url);
  };
}

/**
 * @param {Page} page
 * @param {string} label
 * @param {string} text
 */
export async function enter(page, label, text) {
  await page.getByLabel(label, { exact: true }).fill(text);
  await page.keyboard.press("Enter");
}

/**
 * @param {Page} page
 * @param {string} name
 */
export function click(page, name) {
  return page.getByRole("button", { name, exact: true }).click();
}

/**
 * Waits until the reply with this index has ended.
 * @param {Page} page
 * @param {number} index
 */
export async function endedReply(page, index) {
  const reply = page.locator(".reply:not([aria-busy])").nth(index);
  await reply.waitFor();
  return reply;
}
