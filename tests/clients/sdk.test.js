// The official SDKs each complete a streamed tool round trip with the demo model, through their own stream helpers.
import assert from "node:assert/strict";
import { after, before, describe, it } from "node:test";
import Anthropic from "@anthropic-ai/sdk";
import OpenAI from "openai";
import { startServer } from "./server.js";

const API_KEY = "test-key";
const model = "any-name";
const TOOL = { name: "get_weather", description: "Get the current weather for a city." };
const SCHEMA = { type: /** @type {const} */ ("object"), properties: { city: { type: "string" } }, required: ["city"] };
const RESULT = "sunny, 21°C";

/** @param {string} city */
const question = (city) => ({ role: /** @type {const} */ ("user"), content: `What is the weather in ${city}?` });
/** @param {string} city */
const answer = (city) => `The weather in ${city}: sunny, 21 degrees.`;

/**
 * All of the first exchange is cached, but for a last token that may not have been evaluated.
 * @param {number | null | undefined} cached
 * @param {number | undefined} firstTotal
 */
function assertReused(cached, firstTotal) {
  assert.ok(cached && firstTotal && cached >= firstTotal - 1, `${cached} of ${firstTotal} tokens were reused`);
}

describe("official SDKs", () => {
  /** @type {Awaited<ReturnType<typeof startServer>>} */
  let server;
  before(async () => {
    server = await startServer("--api-key", API_KEY);
  });
  after(() => server.stop());

  const openai = (apiKey = API_KEY) => new OpenAI({ baseURL: `${server.url}/v1`, apiKey, maxRetries: 0 });
  const anthropic = (apiKey = API_KEY) =>
    new Anthropic({ baseURL: server.url, apiKey, authToken: null, maxRetries: 0 });

  it("OpenAI chat completions", async () => {
    /** @param {OpenAI.ChatCompletionMessageParam[]} messages */
    async function ask(messages) {
      const tools = [{ type: /** @type {const} */ ("function"), function: { ...TOOL, parameters: SCHEMA } }];
      const stream = openai().chat.completions.stream({
        model,
        messages,
        tools,
        stream_options: { include_usage: true },
      });
      // The SDK's helper does not join the pieces of a member that it does not know.
      let reasoning = "";
      for await (const chunk of stream) reasoning += Object(chunk.choices[0]?.delta).reasoning_content ?? "";
      const { choices, usage } = await stream.finalChatCompletion();
      return { ...choices[0], message: { ...choices[0].message, reasoning_content: reasoning }, usage };
    }

    const first = await ask([question("Paris")]);
    assert.equal(first.finish_reason, "tool_calls");
    assert.match(first.message.reasoning_content, /weather/);
    const [call] = first.message.tool_calls ?? [];
    assert.equal(call.function.name, TOOL.name);
    assert.deepEqual(JSON.parse(call.function.arguments), { city: "Paris" });

    const second = await ask([
      question("Paris"),
      first.message,
      { role: "tool", tool_call_id: call.id, content: RESULT },
    ]);
    assert.equal(second.finish_reason, "stop");
    assert.equal(second.message.content, answer("Paris"));
    assertReused(second.usage?.prompt_tokens_details?.cached_tokens, first.usage?.total_tokens);
  });

  it("OpenAI Responses", async () => {
    /** @param {OpenAI.Responses.ResponseInput} input */
    async function ask(input) {
      const tools = [{ type: /** @type {const} */ ("function"), ...TOOL, parameters: SCHEMA, strict: false }];
      const stream = openai().responses.stream({ model, input, tools, store: false });
      const streamed = { text: "", arguments: "" };
      for await (const event of stream) {
        if (event.type === "response.output_text.delta") streamed.text += event.delta;
        if (event.type === "response.function_call_arguments.delta") streamed.arguments += event.delta;
      }
      return { ...(await stream.finalResponse()), streamed };
    }

    const first = await ask([question("Tokyo")]);
    const [reasoning, call] = first.output;
    assert.ok(reasoning.type === "reasoning" && call.type === "function_call");
    assert.equal(call.name, TOOL.name);
    assert.deepEqual(JSON.parse(call.arguments), { city: "Tokyo" });
    assert.equal(first.streamed.arguments, call.arguments);

    const output = { type: /** @type {const} */ ("function_call_output"), call_id: call.call_id, output: RESULT };
    const second = await ask([question("Tokyo"), reasoning, call, output]);
    assert.equal(second.status, "completed");
    assert.equal(second.output_text, answer("Tokyo"));
    assert.equal(second.streamed.text, answer("Tokyo"));
    assertReused(second.usage?.input_tokens_details.cached_tokens, first.usage?.total_tokens);
  });

  it("Anthropic Messages", async () => {
    const tools = [{ ...TOOL, input_schema: SCHEMA }];
    /** @param {Anthropic.MessageParam[]} messages */
    const ask = (messages) => anthropic().messages.stream({ model, max_tokens: 200, messages, tools });

    const first = await ask([question("Berlin")]).finalMessage();
    assert.equal(first.stop_reason, "tool_use");
    const [thinking, call] = first.content;
    assert.ok(thinking.type === "thinking" && call.type === "tool_use");
    assert.equal(call.name, TOOL.name);
    assert.deepEqual(call.input, { city: "Berlin" });
    const counted = await anthropic().messages.countTokens({ model, messages: [question("Berlin")], tools });
    assert.equal(counted.input_tokens, first.usage.input_tokens + (first.usage.cache_read_input_tokens ?? 0));

    const stream = ask([
      question("Berlin"),
      { role: "assistant", content: [thinking, call] },
      { role: "user", content: [{ type: "tool_result", tool_use_id: call.id, content: RESULT }] },
    ]);
    const second = await stream.finalMessage();
    assert.equal(second.stop_reason, "end_turn");
    assert.equal(await stream.finalText(), answer("Berlin"));
    assertReused(second.usage.cache_read_input_tokens, counted.input_tokens + first.usage.output_tokens);
  });

  it("a wrong key is each SDK's authentication error", async () => {
    const request = { model, max_tokens: 1, messages: [question("Rome")] };
    await assert.rejects(openai("wrong").chat.completions.create(request), OpenAI.AuthenticationError);
    await assert.rejects(anthropic("wrong").messages.create(request), Anthropic.AuthenticationError);
  });
});
