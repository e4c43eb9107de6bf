// Markdown's blocks, built a line at a time: quotes, lists, headings, rules, fenced code, tables and paragraphs.
// A line only ever adds nodes, so an unfinished one can be shown and taken back.
import { copyButton, element } from "./dom.js";
import { highlight } from "./highlight.js";
import { renderInline } from "./markdown_inline.js";

/**
 * @typedef {{node: HTMLElement, indent: number}} Container a list item with its indent, or a quote with none
 * @typedef {{kind: "paragraph", node: HTMLElement, lastLine: string}} Paragraph
 * @typedef {{kind: "code", node: HTMLElement, fence: string, indent: number, language: string}} Code
 * @typedef {{kind: "table", node: HTMLElement, alignments: string[]}} Table
 */

const MAX_DEPTH = 16;
const QUOTE = /^ {0,3}> ?/;
const LIST_ITEM = /^ *(?:[-*+]|(\d{1,9})[.)]) {1,4}/;
const RULE = /^ {0,3}([-*_])(?: *\1){2,200} *$/;
const HEADING = /^ {0,3}(#{1,6}) /;
const FENCE = /^( *)(`{3,}(?=[^`]*$)|~{3,}) *(\S*)/;
const HEADING_TAGS = /** @type {const} */ (["h2", "h3", "h4", "h5", "h6", "h6"]);

/** @param {string} line */
function indentOf(line) {
  return line.search(/[^ ]|$/);
}

/** @param {string} line */
function tableCells(line) {
  const inner = line.trim().replace(/^\||(?<!\\)\|$/g, "");
  return inner.split(/(?<!\\)\|/).map((cell) => cell.trim().replaceAll("\\|", "|"));
}

/**
 * The columns' alignments, if `line` underlines `header` as a table's.
 * @param {string} header
 * @param {string} line
 */
function tableAlignments(header, line) {
  const cells = tableCells(line);
  if (!line.includes("|") || !cells.every((cell) => /^:?-+:?$/.test(cell))) return undefined;
  if (cells.length !== tableCells(header).length) return undefined;
  return cells.map((cell) => {
    if (!cell.endsWith(":")) return "";
    return cell.startsWith(":") ? "center" : "right";
  });
}

/**
 * @param {"th" | "td"} tag
 * @param {string} line
 * @param {string[]} alignments
 */
function tableRow(tag, line, alignments) {
  const cells = tableCells(line).map((cell, column) => element(tag, alignments[column], renderInline(cell)));
  return element("tr", "", cells);
}

export class BlockBuilder {
  /** @type {Container[]} those that are open, outermost first */
  containers = [];
  /** @type {Paragraph | Code | Table | undefined} the block that the next line may continue */
  leaf;
  /** @type {HTMLElement[]} by the latest line */
  added = [];
  previewing = false;

  /** @param {HTMLElement} root */
  constructor(root) {
    this.root = root;
  }

  /**
   * Shows an unfinished line, and returns the function that takes it back.
   * @param {string} line
   */
  preview(line) {
    const { leaf } = this;
    const containers = [...this.containers];
    this.previewing = true;
    this.addLine(line);
    return () => {
      for (const node of this.added) node.remove();
      this.leaf = leaf;
      this.containers = containers;
      this.previewing = false;
    };
  }

  /** @param {string} line */
  addLine(line) {
    this.added = [];
    const rest = this.continueContainers(line);
    if (this.leaf?.kind === "code") this.addCodeLine(this.leaf, rest);
    else this.addLeafLine(this.openContainers(rest));
  }

  /**
   * @template {HTMLElement} Child
   * @param {Child} child
   * @param {Element} parent
   */
  attach(child, parent = this.innermost()) {
    parent.append(child);
    this.added.push(child);
    return child;
  }

  innermost() {
    return this.containers.at(-1)?.node ?? this.root;
  }

  /**
   * Closes the containers that the line leaves, and returns it without the prefixes of the others.
   * @param {string} line
   */
  continueContainers(line) {
    let rest = line;
    for (const [depth, { indent }] of this.containers.entries()) {
      // Models often indent a nested list by two spaces, however wide the marker above it.
      const isInside = indent ? indentOf(rest) >= 2 || !rest.trim() : QUOTE.test(rest);
      if (!isInside) {
        this.containers.length = depth;
        this.leaf = undefined;
        break;
      }
      rest = indent ? rest.slice(Math.min(indent, indentOf(rest))) : rest.replace(QUOTE, "");
    }
    return rest;
  }

  /**
   * Opens the quotes and list items that the line begins with, and returns what follows their markers.
   * @param {string} line
   */
  openContainers(line) {
    let rest = line;
    while (this.containers.length < MAX_DEPTH && !RULE.test(rest)) {
      const quote = QUOTE.exec(rest);
      const marker = quote ?? LIST_ITEM.exec(rest);
      if (!marker) break;
      const node = quote ? this.attach(element("blockquote")) : this.addListItem(marker[1]);
      this.containers.push({ node, indent: quote ? 0 : marker[0].length });
      this.leaf = undefined;
      rest = rest.slice(marker[0].length);
    }
    return rest;
  }

  /** @param {string | undefined} number */
  addListItem(number) {
    const tag = number ? "ol" : "ul";
    const previous = this.innermost().lastElementChild;
    const item = element("li");
    if (number) item.value = Number(number);
    return this.attach(item, previous?.localName === tag ? previous : this.attach(element(tag)));
  }

  /** @param {string} line */
  addLeafLine(line) {
    const { leaf } = this;
    const fence = FENCE.exec(line);
    const heading = HEADING.exec(line);
    this.leaf = undefined;
    if (!line.trim()) return;
    if (fence) this.openCode(fence[2], fence[1].length, fence[3]);
    else if (heading) this.addHeading(heading[1].length, line.slice(heading[0].length));
    else if (RULE.test(line)) this.attach(element("hr"));
    else if (leaf?.kind === "table" && line.includes("|")) this.addTableRow(leaf, line);
    else if (leaf?.kind === "paragraph") this.continueParagraph(leaf, line);
    else this.addParagraphLine(this.attach(element("p")), line);
  }

  /**
   * @param {number} level
   * @param {string} text
   */
  addHeading(level, text) {
    this.attach(element(HEADING_TAGS[level - 1], "", renderInline(text)));
  }

  /**
   * @param {HTMLElement} node
   * @param {string} line
   */
  addParagraphLine(node, line) {
    this.attach(element("span", "line", renderInline(line)), node);
    this.leaf = { kind: "paragraph", node, lastLine: line };
  }

  /**
   * @param {Paragraph} paragraph
   * @param {string} line
   */
  continueParagraph({ node, lastLine }, line) {
    // Making the line before into a header could not be taken back.
    const alignments = !this.previewing && tableAlignments(lastLine, line);
    if (!alignments) {
      this.addParagraphLine(node, line);
      return;
    }
    node.lastChild?.remove();
    if (!node.hasChildNodes()) node.remove();
    const table = element("table", "", [tableRow("th", lastLine, alignments)]);
    this.attach(element("div", "table", [table]));
    this.leaf = { kind: "table", node: table, alignments };
  }

  /**
   * @param {Table} table
   * @param {string} line
   */
  addTableRow(table, line) {
    this.attach(tableRow("td", line, table.alignments), table.node);
    this.leaf = table;
  }

  /**
   * @param {string} fence
   * @param {number} indent
   * @param {string} language
   */
  openCode(fence, indent, language) {
    const node = element("code");
    const caption = element("figcaption", "", [language, copyButton(() => node.textContent)]);
    this.attach(element("figure", "", [caption, element("pre", "", [node])]));
    this.leaf = { kind: "code", node, fence, indent, language: language.toLowerCase() };
  }

  /**
   * @param {Code} code
   * @param {string} line
   */
  addCodeLine({ node, fence, indent, language }, line) {
    const trimmed = line.trim();
    if (trimmed.startsWith(fence) && !trimmed.replaceAll(fence[0], "") && indentOf(line) < indent + 4) {
      this.leaf = undefined;
      return;
    }
    const text = line.slice(Math.min(indent, indentOf(line)));
    this.attach(element("span", "line", [...highlight(text, language), "\n"]), node);
  }
}
