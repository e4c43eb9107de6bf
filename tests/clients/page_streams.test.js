// The chat page under slow, broken and hostile streams.
import assert from "node:assert/strict";
import { describe, it } from "node:test";
import { click, endedReply, enter, usePages } from "./browser.js";
import { scriptReplies } from "./scripted_replies.js";

/** @import { TestContext } from "node:test" */

describe("the page with scripted streams", () => {
  const open = usePages();

  /** @param {TestContext} test */
  async function beginChat(test, message = "Hi") {
    const page = await open(test);
    const nextRequest = await scriptReplies(test, page);
    await enter(page, "Message", message);
    return { page, nextRequest, exchange: await nextRequest() };
  }

  it("shows progress and text as they come, and hangs up on Stop", async (test) => {
    const { page, nextRequest, exchange } = await beginChat(test);
    exchange.send({ choices: [], prompt_progress: { total: 4000, cache: 1000, processed: 3000, time_ms: 500 } });
    await page.getByText("3,000 of 4,000 tokens at 4,000/s, 1,000 cached").waitFor();
    assert.equal(await page.getByRole("progressbar").getAttribute("value"), "3000");
    exchange.sendDelta({ reasoning_content: " Hm.\n" });
    exchange.sendDelta({ content: "So **far**" });
    await page.locator("strong", { hasText: "far" }).waitFor();
    await click(page, "Stop");
    await exchange.closed;
    await page.getByText("Stopped.").waitFor();

    await enter(page, "Message", "Go on");
    const second = await nextRequest();
    assert.deepEqual(second.body.messages[1], {
      role: "assistant",
      reasoning_content: " Hm.\n",
      content: "So **far**",
    });
    await page.keyboard.press("Escape");
    await second.closed;
  });

  it("keeps hostile text as text, wherever it stands", async (test) => {
    const html = `<img src="/x" onerror="document.title = 'run'"><script>document.title = "run"</script>`;
    const links = "[a](javascript:alert(1)) [b](data:text/html,x) [c](/slots) [d](//127.0.0.1/)";
    const { page, exchange } = await beginChat(test, html);
    exchange.sendDelta({ reasoning_content: html });
    exchange.sendDelta({ content: `${html}\n\n${links} ![e](http://127.0.0.1/e.png)\n\n\`\`\`html\n${html}` });
    exchange.sendCall(0, html, html);
    exchange.send({ error: { message: html } });
    const reply = await endedReply(page, 0);

    const text = (await page.getByRole("log").textContent()) ?? "";
    assert.equal(text.split(html).length - 1, 7);
    assert.ok(text.includes(links));
    assert.equal(await page.getByRole("log").locator("img, script").count(), 0);
    assert.equal(await reply.getByRole("link").getAttribute("href"), "http://127.0.0.1/e.png");
    assert.equal(await page.title(), "Emtri");
  });

  it("waits for the result of every whole call, and drops one that was cut off", async (test) => {
    const { page, nextRequest, exchange } = await beginChat(test);
    exchange.sendCall(0, "first", "{}");
    exchange.sendCall(1, "second", "{}");
    exchange.sendCall(2, "third", '{"command": "rm');
    exchange.finish("length");
    await page.getByText("This call was cut off").waitFor();
    await enter(page, "Result of second", "two");
    await enter(page, "Result of first", "one");
    const [, turn, ...results] = (await nextRequest()).body.messages;
    assert.equal(turn.tool_calls.length, 2);
    assert.deepEqual(results, [
      { role: "tool", tool_call_id: "call0", content: "one" },
      { role: "tool", tool_call_id: "call1", content: "two" },
    ]);
  });

  it("answers a call that the user passes over", async (test) => {
    const { page, nextRequest, exchange } = await beginChat(test);
    exchange.sendCall(0, "first", "{}");
    exchange.finish("tool_calls");
    await endedReply(page, 0);
    await enter(page, "Message", "Never mind");
    assert.match((await nextRequest()).body.messages[2].content, /gave no result/);
  });

  it("reports a stream that breaks off, and tries again without it", async (test) => {
    const { page, nextRequest, exchange } = await beginChat(test);
    exchange.sendDelta({ content: "Half" });
    exchange.response.end();
    await page.getByText("The connection was lost").waitFor();
    await click(page, "Try again");
    assert.deepEqual((await nextRequest()).body.messages, exchange.body.messages);
    assert.equal(await page.getByText("Half").count(), 0);
  });

  it("draws a long reply less often, and loses none of it", async (test) => {
    const { page, exchange } = await beginChat(test);
    const long = "word ".repeat(20_000);
    exchange.sendDelta({ content: `${long}\n` });
    await page.getByText("word word").waitFor();
    await page.clock.pauseAt(Date.now() + 60_000);
    exchange.sendDelta({ content: "last" });
    await page.clock.runFor(100);
    assert.equal(await page.getByText("last").count(), 0);
    exchange.send({ error: { message: "Failed" } });
    assert.equal(await (await endedReply(page, 0)).locator("> .markdown").textContent(), `${long}last`);
  });

  it("asks before the chat is lost", async (test) => {
    const { page } = await beginChat(test);
    const asking = page.waitForEvent("dialog");
    await page.evaluate(() => setTimeout(() => location.reload()));
    const dialog = await asking;
    assert.equal(dialog.type(), "beforeunload");
    await dialog.dismiss();
  });

  it("fits a narrow screen", async (test) => {
    const long = "x".repeat(300);
    const { page, exchange } = await beginChat(test, long);
    await page.setViewportSize({ width: 320, height: 600 });
    exchange.sendDelta({ content: `${long}\n\n| a |\n|---|\n| ${long} |\n\n\`\`\`\n${long}` });
    exchange.sendCall(0, long, `"${long}"`);
    exchange.finish("tool_calls");
    await endedReply(page, 0);
    for (const part of await page.locator("header, main, footer").all()) {
      assert.ok(await part.evaluate((node) => node.scrollWidth <= Math.min(node.clientWidth, 320)));
    }
  });
});
