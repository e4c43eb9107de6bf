// Colours one line of code by what most languages share: comments, strings, numbers and common keywords.
import { element } from "./dom.js";

// Looking for the end of a string can take quadratic time, and a longer line is data anyway.
const MAX_LINE_LENGTH = 500;
const HASH_COMMENTS = "bash cmake dockerfile make makefile perl py python r rb ruby sh shell toml yaml yml zsh";
const SLASH_COMMENTS =
  "c c++ cpp cs csharp cuda go java javascript js json jsx kotlin php rs rust swift ts tsx typescript";
const KEYWORDS = `as async await bool break case catch char class const continue def default do done double elif else
  enum except export extends false False fi finally float fn for from func function if impl import in int interface lambda
  let match mut new nil None null package private pub public raise return static struct switch then throw true True try
  typedef use var void while with yield`;
const SHARED_PATTERNS = [
  /(?<string>"(?:[^"\\]|\\.)*"|(?<![<&])'(?:[^'\\]|\\.)*'|`[^`]*`)/.source,
  /(?<number>\b\d[\w.]*)/.source,
  `(?<keyword>(?<![.-])\\b(?:${KEYWORDS.split(/\s+/).join("|")})\\b)`,
];

/**
 * @param {string} languages
 * @param {RegExp} comment
 * @returns {[string, RegExp][]}
 */
function family(languages, comment) {
  const pattern = new RegExp([`(?<comment>${comment.source})`, ...SHARED_PATTERNS].join("|"), "g");
  return languages.split(" ").map((language) => [language, pattern]);
}

const PATTERNS = new Map([
  ...family(HASH_COMMENTS, /(?<!\S)#.*/),
  ...family(SLASH_COMMENTS, /\/\/.*|\/\*.*?(?:\*\/|$)/),
]);

/**
 * @param {string} line
 * @param {string} language
 * @returns {(Node | string)[]}
 */
export function highlight(line, language) {
  const pattern = PATTERNS.get(language);
  if (!pattern || line.length > MAX_LINE_LENGTH) return [line];
  const nodes = [];
  let position = 0;
  for (const match of line.matchAll(pattern)) {
    const kind = Object.entries(match.groups ?? {}).find(([, text]) => text)?.[0];
    nodes.push(line.slice(position, match.index), element("span", kind, [match[0]]));
    position = match.index + match[0].length;
  }
  return [...nodes, line.slice(position)];
}
