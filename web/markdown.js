// Shows Markdown as it streams in. A finished line is rendered once; only the unfinished one is rendered again.
import { element } from "./dom.js";
import { BlockBuilder } from "./markdown_blocks.js";

// A longer unfinished line is rendered again only when it has grown by a share of its length, which keeps the total
// work linear. In between, its new text shows as it is.
const SHORT_LINE_LENGTH = 2000;
const GROWTH_FACTOR = 1.25;

export class MarkdownView {
  node = element("div", "markdown");
  #builder = new BlockBuilder(this.node);
  #line = "";
  #renderedLength = 0;
  /** @type {(() => void) | undefined} */
  #takeBack;

  /** @param {string} text */
  append(text) {
    const [first, ...others] = text.replaceAll("\r", "").split("\n");
    this.#line += first;
    for (const next of others) {
      this.#finishLine();
      this.#line = next;
    }
    if (this.#renderedLength > SHORT_LINE_LENGTH && this.#line.length < this.#renderedLength * GROWTH_FACTOR) {
      this.#builder.added.at(-1)?.append(first);
    } else if (this.#line) {
      this.#takeBack?.();
      this.#takeBack = this.#builder.preview(this.#line);
      this.#renderedLength = this.#line.length;
    }
  }

  /** Call it when the text has ended. */
  finish() {
    if (this.#line) this.#finishLine();
  }

  #finishLine() {
    this.#takeBack?.();
    this.#takeBack = undefined;
    this.#builder.addLine(this.#line);
    this.#line = "";
    this.#renderedLength = 0;
  }
}
