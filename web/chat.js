// One conversation: its turns, the request for each reply, and the wait for tool results.
import { BadRequest, streamChat } from "./api.js";
import { element, messageOf } from "./dom.js";
import { Question } from "./question.js";
import { Reply } from "./reply.js";
import { requestBody } from "./settings.js";

/** @import { Attachment } from "./attachments.js" */

// Every call in the history needs a result, even if the user writes on instead of giving one.
const NO_RESULT = "Error: the user gave no result.";

export class Chat {
  node = element("div", "chat");
  /** @type {{node: HTMLElement, messages: () => object[]}[]} */
  #turns = [];
  /** @type {AbortController | undefined} of the reply that is streaming */
  #controller;
  #wasRefused = false;
  #onChange;

  /** @param {() => void} onChange called when a reply begins or ends */
  constructor(onChange) {
    this.#onChange = onChange;
  }

  get busy() {
    return this.#controller !== undefined;
  }

  /**
   * @param {string} text
   * @param {Attachment[]} attachments
   */
  send(text, attachments) {
    const previous = this.#turns.at(-2);
    if (this.#wasRefused && previous instanceof Question) previous.withdrawAttachments();
    for (const call of this.#unansweredCalls()) call.setResult(NO_RESULT);
    this.#addTurn(new Question(text, attachments));
    this.#reply();
  }

  stop() {
    this.#controller?.abort();
  }

  /** @param {{node: HTMLElement, messages: () => object[]}} turn */
  #addTurn(turn) {
    this.#turns.push(turn);
    this.node.append(turn.node);
  }

  #unansweredCalls() {
    const last = this.#turns.at(-1);
    return last instanceof Reply ? last.calls.filter((call) => call.result === undefined) : [];
  }

  async #reply() {
    const history = this.#turns.flatMap((turn) => turn.messages());
    const reply = new Reply();
    this.#addTurn(reply);
    this.#controller = new AbortController();
    const { signal } = this.#controller;
    this.#wasRefused = false;
    this.#onChange();
    try {
      await reply.follow(streamChat(requestBody(history), signal));
    } catch (error) {
      this.#wasRefused = error instanceof BadRequest;
      if (signal.aborted) reply.note("Stopped.");
      else reply.fail(messageOf(error));
    }
    reply.end(() => this.#retry());
    this.#controller = undefined;
    this.#onChange();
    for (const call of reply.calls) call.askForResult(() => this.#afterResult());
    reply.calls[0]?.focus();
  }

  #afterResult() {
    const [next] = this.#unansweredCalls();
    if (next) next.focus();
    else this.#reply();
  }

  #retry() {
    this.#turns.pop()?.node.remove();
    this.#reply();
  }
}
