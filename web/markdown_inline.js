// Markdown within one line: code, emphasis and links. It takes time in proportion to the line's length.
import { element } from "./dom.js";

/** @typedef {{mark: string, count: number, index: number}} Opener `index` is its place among the nodes. */

// Further openers stay text. This bounds both the search for an opener and the depth of the result.
const MAX_OPENERS = 32;
const SAFE_ADDRESS = /^(?:https?:\/\/|mailto:)/i;
const SPECIAL = /\\[!-/:-@[-`{-~]|`+|\*+|_+|~+|!?\[|\]|https?:\/\/[^\s<>`*"[\]\u3000-\u303f\uff00-\uffef]+/g;
const DESTINATION = /\(((?:[^\s()]|\([^\s()]*\)){1,4096})(?: "[^"]*")?\)/y;
const PUNCTUATION = /[!-/:-@[-`{-~]/;

/**
 * @param {string} address
 * @param {(Node | string)[]} label
 */
function link(address, label) {
  const anchor = element("a", "", label);
  anchor.href = address;
  anchor.title = address;
  anchor.target = "_blank";
  anchor.rel = "noopener noreferrer";
  return anchor;
}

/**
 * Whether a run of marks clings to the character on its `inner` side.
 * @param {string} mark
 * @param {string} outer
 * @param {string} inner
 */
function clings(mark, outer, inner) {
  if (/\s/.test(inner)) return false;
  const withinWord = /[\p{L}\p{N}]/u.test(outer);
  return !withinWord || (mark !== "_" && !PUNCTUATION.test(inner));
}

class InlineParser {
  /** @type {(Node | string)[]} */
  nodes = [];
  /** @type {Opener[]} */
  openers = [];
  position = 0;

  /** @param {string} text */
  constructor(text) {
    this.text = text;
    // Where the last run of backticks of each length is, so that no search for a closing one is in vain.
    this.lastBackticks = new Map([...text.matchAll(/`+/g)].map((run) => [run[0], run.index]));
  }

  parse() {
    for (let match = this.find(SPECIAL); match; match = this.find(SPECIAL)) {
      this.nodes.push(this.text.slice(this.position, match.index));
      this.position = match.index + match[0].length;
      this.addSpecial(match[0]);
    }
    this.nodes.push(this.text.slice(this.position));
    return this.nodes;
  }

  /**
   * @param {RegExp} pattern
   * @param {number} from
   */
  find(pattern, from = this.position) {
    pattern.lastIndex = from;
    return pattern.exec(this.text);
  }

  /** @param {string} token */
  addSpecial(token) {
    if (token[0] === "\\") this.nodes.push(token[1]);
    else if (token[0] === "`") this.addCode(token);
    else if (token[0] === "h") this.addAddress(token);
    else if (token === "]") this.closeLink();
    // An image becomes a link, since loading it would tell its host about the chat.
    else if (token.endsWith("[")) this.open("[", 1, token);
    else this.addEmphasis(token);
  }

  /** @param {string} backticks */
  addCode(backticks) {
    const runs = /`+/g;
    const isClosed = (this.lastBackticks.get(backticks) ?? 0) > this.position;
    let closer = isClosed ? this.find(runs) : null;
    while (closer && closer[0] !== backticks) closer = runs.exec(this.text);
    if (!closer) {
      this.nodes.push(backticks);
      return;
    }
    const code = this.text.slice(this.position, closer.index);
    this.nodes.push(element("code", "", [code.replace(/^ (.+) $/, "$1")]));
    this.position = closer.index + backticks.length;
  }

  /** @param {string} token a bare address, perhaps with the punctuation that follows it */
  addAddress(token) {
    const trailing = token.includes("(") ? ".,;:!?'" : ".,;:!?')";
    let end = token.length;
    while (trailing.includes(token[end - 1])) end--;
    const address = token.slice(0, end);
    const withinLink = this.openers.some((opener) => opener.mark === "[");
    this.nodes.push(withinLink ? address : link(address, [address]), token.slice(end));
  }

  closeLink() {
    const opener = this.takeOpener("[");
    const destination = opener && this.find(DESTINATION);
    if (!opener || !destination || !SAFE_ADDRESS.test(destination[1])) {
      this.nodes.push("]");
      return;
    }
    const label = this.nodes.splice(opener.index + 1);
    this.nodes[opener.index] = link(destination[1], label.some(Boolean) ? label : [destination[1]]);
    this.position += destination[0].length;
  }

  /** @param {string} run */
  addEmphasis(run) {
    const mark = run[0];
    if (mark === "~" ? run.length !== 2 : run.length > 3) {
      this.nodes.push(run);
      return;
    }
    const before = this.text[this.position - run.length - 1] ?? " ";
    const after = this.text[this.position] ?? " ";
    const left = clings(mark, after, before) ? this.closeEmphasis(mark, run.length) : run.length;
    if (left > 0 && clings(mark, before, after)) this.open(mark, left, mark.repeat(left));
    else this.nodes.push(mark.repeat(left));
  }

  /**
   * Returns how many of the marks closed nothing.
   * @param {string} mark
   * @param {number} count
   * @returns {number}
   */
  closeEmphasis(mark, count) {
    const opener = count > 0 && this.takeOpener(mark);
    if (!opener) return count;
    const used = Math.min(2, count, opener.count);
    const tag = used === 2 ? "strong" : "em";
    const inside = this.nodes.splice(opener.index).slice(1);
    if (opener.count > used) this.open(mark, opener.count - used, mark.repeat(opener.count - used));
    this.nodes.push(element(mark === "~" ? "del" : tag, "", inside));
    return this.closeEmphasis(mark, count - used);
  }

  /**
   * @param {string} mark
   * @param {number} count
   * @param {string} text what shows if nothing closes it
   */
  open(mark, count, text) {
    if (this.openers.length < MAX_OPENERS) this.openers.push({ mark, count, index: this.nodes.length });
    this.nodes.push(text);
  }

  /**
   * Removes the latest opener of this kind. Those after it can no longer be closed.
   * @param {string} mark
   */
  takeOpener(mark) {
    const place = this.openers.findLastIndex((opener) => opener.mark === mark);
    return place < 0 ? undefined : this.openers.splice(place)[0];
  }
}

/** @param {string} line */
export function renderInline(line) {
  return new InlineParser(line).parse().filter(Boolean);
}
