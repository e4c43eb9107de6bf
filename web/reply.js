// One turn of the assistant: what its stream has brought, on the page and as messages for the next request.
import { button, copyButton, element } from "./dom.js";
import { MarkdownView } from "./markdown.js";
import { describeProgress, describeUsage } from "./statistics.js";
import { ToolCall } from "./tool_call.js";

/** @import { CallDelta, Chunk, Progress, Timings, Usage } from "./api.js" */

// The browser takes time in proportion to a reply's length to draw it anew, so a longer one is drawn less often. That
// keeps the total work linear, and leaves the processor to a model on the same machine.
const CHARACTERS_PER_MILLISECOND_OF_WAIT = 300;

export class Reply {
  /** @type {ToolCall[]} once the reply has ended, only the complete ones */
  calls = [];
  #reasoning = "";
  #text = "";
  #argumentsLength = 0;
  /** @type {Usage | undefined} */
  #usage;
  /** @type {Timings | undefined} */
  #timings;

  #reasoningView = new MarkdownView();
  #foldLabel = element("summary", "", ["Thinking"]);
  #fold = element("details", "reasoning", [this.#foldLabel, this.#reasoningView.node]);
  #textView = new MarkdownView();
  #bar = element("progress");
  #status = element("span", "status", ["Waiting for the server"]);
  #footer = element("div", "row footer", [this.#bar, this.#status]);
  node = element("article", "reply", [this.#fold, this.#textView.node, this.#footer]);

  constructor() {
    this.#fold.hidden = true;
    this.#bar.setAttribute("aria-label", "Reading the prompt");
    this.node.setAttribute("aria-busy", "true");
  }

  /**
   * Shows a stream. When this ends, in whatever way, all that came has been shown.
   * @param {AsyncIterable<Chunk>} chunks
   */
  async follow(chunks) {
    /** @type {Chunk[]} */
    const waiting = [];
    const showWaiting = () => {
      for (const chunk of waiting.splice(0)) this.#add(chunk);
    };
    try {
      for await (const chunk of chunks) {
        const shownLength = this.#reasoning.length + this.#text.length + this.#argumentsLength;
        if (waiting.length === 0) setTimeout(showWaiting, shownLength / CHARACTERS_PER_MILLISECOND_OF_WAIT);
        waiting.push(chunk);
      }
    } finally {
      showWaiting();
    }
  }

  /** @param {Chunk} chunk */
  #add(chunk) {
    const { delta, finish_reason } = chunk.choices?.[0] ?? {};
    if (chunk.prompt_progress) this.#showProgress(chunk.prompt_progress);
    if (delta?.reasoning_content) this.#addReasoning(delta.reasoning_content);
    if (delta?.content) this.#addText(delta.content);
    for (const call of delta?.tool_calls ?? []) this.#addToCall(call);
    if (finish_reason === "length") this.note("The reply reached the limit on its tokens, or the end of the context.");
    this.#usage = chunk.usage ?? this.#usage;
    this.#timings = chunk.timings ?? this.#timings;
  }

  /** @param {Progress} progress */
  #showProgress(progress) {
    this.#bar.max = progress.total;
    this.#bar.value = progress.processed;
    this.#status.textContent = describeProgress(progress);
  }

  /** @param {"thinking" | "answering" | "done"} phase */
  #enter(phase) {
    if (this.node.dataset.phase === phase) return;
    this.node.dataset.phase = phase;
    this.#bar.remove();
    this.#status.textContent = "";
    this.#foldLabel.textContent = phase === "thinking" ? "Thinking" : "Reasoning";
  }

  /** @param {string} text */
  #addReasoning(text) {
    this.#enter("thinking");
    this.#fold.hidden = false;
    this.#reasoning += text;
    this.#reasoningView.append(text);
  }

  /** @param {string} text */
  #addText(text) {
    this.#enter("answering");
    this.#text += text;
    this.#textView.append(text);
  }

  /** @param {CallDelta} delta */
  #addToCall({ index, id, function: part }) {
    this.#enter("answering");
    if (!this.calls[index]) {
      this.calls[index] = new ToolCall(id ?? "", part?.name ?? "");
      this.#footer.before(this.calls[index].node);
    }
    this.#argumentsLength += part?.arguments?.length ?? 0;
    this.calls[index].appendArguments(part?.arguments ?? "");
  }

  /** @param {string} text */
  note(text) {
    this.#footer.before(element("p", "hint", [text]));
  }

  /** @param {string} message */
  fail(message) {
    const node = element("p", "error", [message]);
    node.setAttribute("role", "alert");
    this.#footer.before(node);
  }

  /** @param {() => void} onRetry */
  end(onRetry) {
    this.#enter("done");
    this.#reasoningView.finish();
    this.#textView.finish();
    for (const call of this.calls) if (!call.isComplete()) call.markCutOff();
    this.calls = this.calls.filter((call) => call.isComplete());
    if (this.#usage) this.#status.textContent = describeUsage(this.#usage, this.#timings);
    if (this.#text) this.#footer.append(copyButton(() => this.#text));
    this.#footer.append(button("Try again", "quiet retry", onRetry));
    this.node.removeAttribute("aria-busy");
  }

  /** The turn goes back exactly as it came, reasoning included, or the prompt cache would miss from here on. */
  messages() {
    if (!this.#reasoning && !this.#text && this.calls.length === 0) return [];
    const turn = {
      role: "assistant",
      reasoning_content: this.#reasoning || undefined,
      content: this.#text,
      tool_calls: this.calls.length > 0 ? this.calls : undefined,
    };
    return [turn, ...this.calls.map((call) => ({ role: "tool", tool_call_id: call.id, content: call.result }))];
  }
}
