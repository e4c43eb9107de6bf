// The page's Markdown, rendered in Chromium.
import assert from "node:assert/strict";
import { describe, it } from "node:test";
import { usePages } from "./browser.js";

/** @import { Page } from "playwright-core" */

/**
 * Renders each text from its pieces. An outline shows an element as `tag.class@address(children)`.
 * @param {Page} page
 * @param {string[][]} texts
 */
function render(page, texts) {
  return page.evaluate(async (texts) => {
    /** @type {typeof import("../../web/markdown.js")} */
    const { MarkdownView } = await import(new URL("markdown.js", location.href).href);
    /** @type {(node: Node) => string} */
    const children = (node) => [...node.childNodes].map(outline).join("");
    /** @type {(node: Node) => string} */
    const outline = (node) => {
      if (!(node instanceof Element)) return node.textContent ?? "";
      const address = node.hasAttribute("href") ? `@${node.getAttribute("href")}` : "";
      const name = node.className === "line" ? "" : [node.localName, ...node.classList].join(".");
      return `${name}${address}(${children(node)})`;
    };
    /** @type {(node: Element) => number} */
    const depth = (node) => 1 + [...node.children].reduce((most, child) => Math.max(most, depth(child)), 0);

    const createElement = document.createElement;
    return texts.map((pieces) => {
      let created = 0;
      document.createElement = (/** @type {string} */ tag) => {
        created++;
        return createElement.call(document, tag);
      };
      const view = new MarkdownView();
      for (const piece of pieces) view.append(piece);
      view.finish();
      document.createElement = createElement;
      const addresses = [...view.node.querySelectorAll("a")].map((anchor) => anchor.href);
      return { outline: children(view.node), depth: depth(view.node), addresses, created };
    });
  }, texts);
}

const CASES = [
  ["one\r\ntwo\n\nthree", "p((one)(two))p((three))"],
  ["# Big\n### Small\n---", "h2(Big)h4(Small)hr()"],
  ["*a* **b** ***c*** ~~d~~ **e *f***", "p((em(a) strong(b) em(strong(c)) del(d) strong(e em(f))))"],
  ["snake_case_name, 2 * 3 * 4, \\*x\\*, **open", "p((snake_case_name, 2 * 3 * 4, *x*, **open))"],
  ["**注意：**这里", "p((strong(注意：)这里))"],
  ["`*a*` `` b`c `` `open", "p((code(*a*) code(b`c) `open))"],
  ['[*a*](https://a.test/b_(c) "title") [d]', "p((a@https://a.test/b_(c)(em(a)) [d]))"],
  ["(see https://a.test/b_c_d).", "p(((see a@https://a.test/b_c_d(https://a.test/b_c_d)).))"],
  ["1. a\n  - b\n\n2. c\n\nd", "ol(li(p((a))ul(li(p((b)))))li(p((c))))p((d))"],
  ["> a\n> - b\n\nc", "blockquote(p((a))ul(li(p((b)))))p((c))"],
  [
    "a\n| b | c |\n|---|--:|\n| `d\\|` | e |\nf",
    "p((a))div.table(table(tr(th(b)th.right(c))tr(td(code(d|))td.right(e))))p((f))",
  ],
  ["````\n```\n# a\n````\nb", "figure(figcaption(button.quiet(Copy))pre(code((```\n)(# a\n))))p((b))"],
  ["- ```\n  a\n\n    b\n  ```", "ul(li(figure(figcaption(button.quiet(Copy))pre(code((a\n)(\n)(  b\n))))))"],
  [
    '```c\nif (1) "//"; // a',
    'figure(figcaption(cbutton.quiet(Copy))pre(code((span.keyword(if) (span.number(1)) span.string("//"); span.comment(// a)\n))))',
  ],
];

const FRAGMENTS = [
  ...["\n", "\n", "\n\n", " ", "  ", "a", "b", "é", "\\", "*", "**", "_", "~~", "`", "```", "# ", "- ", "1. ", "> "],
  ...["|", "\n|-|\n", "---", "[", "![", "](", "](", ")", "[a](", "https://a.test", "javascript:", "JaVaScRiPt:", "//"],
];

/** @param {number} seed */
function randomIntegers(seed) {
  let state = seed;
  return (/** @type {number} */ limit) => {
    state = (state * 48271) % 2147483647;
    return state % limit;
  };
}

describe("Markdown", () => {
  const open = usePages();

  it("renders each construct", async (test) => {
    const results = await render(
      await open(test),
      CASES.map(([text]) => [text]),
    );
    for (const [index, [, outline]] of CASES.entries()) assert.equal(results[index].outline, outline);
  });

  it("ends the same however the text is cut, with only safe links", async (test) => {
    const page = await open(test);
    const random = randomIntegers(1);
    const randomText = () => Array.from({ length: 40 }, () => FRAGMENTS[random(FRAGMENTS.length)]).join("");
    const texts = [...CASES.map(([text]) => text), "*a* ".repeat(700), ...Array.from({ length: 300 }, randomText)];
    const whole = await render(
      page,
      texts.map((text) => [text]),
    );
    const cut = await render(
      page,
      texts.map((text) => [...text]),
    );
    for (const [index, text] of texts.entries()) assert.equal(cut[index].outline, whole[index].outline, text);
    const addresses = whole.flatMap((result) => result.addresses);
    assert.ok(addresses.length > 0);
    for (const address of addresses) assert.match(address, /^https:/);
  });

  it("builds elements in proportion to a long reply", async (test) => {
    const page = await open(test);
    for (const piece of ["*word* and some more words ", "*word*\n", "- *word*\n"]) {
      const [short, long] = await render(page, [Array(500).fill(piece), Array(2000).fill(piece)]);
      assert.ok(long.created < 5 * short.created, `${short.created} elements, then ${long.created}`);
    }
  });

  it("bounds nesting", async (test) => {
    const texts = ["> ".repeat(5000), `${"- ".repeat(5000)}a`, "*a ".repeat(5000) + "a* ".repeat(5000)];
    for (const { depth } of await render(
      await open(test),
      texts.map((text) => [text]),
    ))
      assert.ok(depth < 100);
  });
});
