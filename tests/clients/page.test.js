// The chat page, driven in Chromium against the real server and the demo model.
import assert from "node:assert/strict";
import { describe, it } from "node:test";
import { click, endedReply, enter, usePages } from "./browser.js";

/** @import { Locator } from "playwright-core" */

/** @param {Locator} reply */
function answerOf(reply) {
  return reply.locator("> .markdown").innerText();
}

describe("the page with the demo model", () => {
  const open = usePages("--alias", "test-model", "--ctx-size", "2048");

  it("chats, folds the reasoning, and reports speed and cache use", async (test) => {
    const page = await open(test);
    await page.getByText("test-model").waitFor();
    await enter(page, "Message", "Hello!");
    const first = await endedReply(page, 0);
    assert.match(await answerOf(first), /^Hello! I am the Emtri demo model/);
    const thought = first.getByText("The user greets me.");
    assert.ok(await thought.isHidden());
    await first.getByText("Reasoning").click();
    assert.ok(await thought.isVisible());

    await enter(page, "Message", "Thank you");
    const second = await endedReply(page, 1);
    assert.equal(await answerOf(second), "You are welcome!");
    const status = await second.locator(".status").innerText();
    assert.match(status, /^\d+ tokens at [\d,.]+\/s · prompt: [1-9]\d* cached, \d+ new at [\d,.]+\/s$/);
  });

  it("completes a tool round", async (test) => {
    const page = await open(test);
    await click(page, "What is the weather in Paris?");
    const call = (await endedReply(page, 0)).locator(".arguments");
    assert.deepEqual(JSON.parse(await call.innerText()), { city: "Paris" });
    await enter(page, "Result of get_weather", "sunny, 21°C");
    assert.equal(await answerOf(await endedReply(page, 1)), "The weather in Paris: sunny, 21 degrees.");
  });

  it("switches thinking off", async (test) => {
    const page = await open(test);
    await page.getByLabel("Off").check();
    await enter(page, "Message", "Goodbye");
    const reply = await endedReply(page, 0);
    assert.equal(await answerOf(reply), "Goodbye!");
    assert.ok(await reply.locator(".reasoning").isHidden());
  });

  it("refuses bad tools, and keeps its settings over a reload", async (test) => {
    const page = await open(test);
    await click(page, "Settings");
    await page.getByLabel("Tools").fill('[{"name": "flat"}]');
    await click(page, "Save");
    assert.ok(await page.getByRole("dialog").isVisible());
    await click(page, "Example tools");
    await page.getByLabel("Most tokens").fill("3");
    await click(page, "Save");
    await page.reload();
    await page.getByRole("button", { name: "2 tools" }).waitFor();
    await enter(page, "Message", "Hello!");
    assert.match(await (await endedReply(page, 0)).innerText(), /reached the limit.*\b3 tokens/s);
  });

  it("shows the server's refusal, and starts afresh", async (test) => {
    const page = await open(test);
    await enter(page, "Message", "many words ".repeat(2048));
    assert.match(await (await endedReply(page, 0)).getByRole("alert").innerText(), /2048.*HTTP 400/);
    await click(page, "New chat");
    await enter(page, "Message", "Goodbye");
    assert.equal(await answerOf(await endedReply(page, 0)), "Goodbye!");
  });
});

describe("the page of a server with a key", () => {
  const open = usePages("--api-key", "right");

  it("asks until the key is accepted", async (test) => {
    const page = await open(test);
    await enter(page, "API key", "wrong");
    await page.getByText("did not accept that key").waitFor();
    await enter(page, "API key", "right");
    await page.locator("#model:not(:empty)").waitFor();
    await enter(page, "Message", "Goodbye");
    assert.equal(await answerOf(await endedReply(page, 0)), "Goodbye!");
  });
});
