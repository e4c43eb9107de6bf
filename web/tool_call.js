// One tool call: its arguments as they stream in, and the field in which the user gives its result.
import { element, submitOnEnter } from "./dom.js";
import { RESULT_HINTS } from "./tools.js";

export class ToolCall {
  /** @type {string | undefined} */
  result;
  #arguments = element("pre", "arguments");
  #form = element("form", "row");
  #field = element("textarea");

  /**
   * @param {string} id
   * @param {string} name
   */
  constructor(id, name) {
    this.id = id;
    this.name = name;
    const title = element("div", "title", ["Calls ", element("code", "", [name])]);
    this.node = element("section", "call", [title, this.#arguments]);
  }

  /** @param {string} text */
  appendArguments(text) {
    this.#arguments.append(text);
  }

  /** The server never closes the JSON of a call that was cut off. */
  isComplete() {
    try {
      JSON.parse(this.#arguments.textContent);
      return true;
    } catch {
      return false;
    }
  }

  markCutOff() {
    this.node.append(element("p", "hint", ["This call was cut off, and is left out of the chat."]));
  }

  /** @param {() => void} onResult */
  askForResult(onResult) {
    this.#field.rows = 1;
    this.#field.placeholder = RESULT_HINTS.get(this.name) ?? "The tool's result";
    this.#field.setAttribute("aria-label", `Result of ${this.name}`);
    submitOnEnter(this.#field);
    this.#form.append(this.#field, element("button", "primary", ["Give result"]));
    this.#form.addEventListener("submit", (event) => {
      event.preventDefault();
      this.setResult(this.#field.value);
      onResult();
    });
    this.node.append(this.#form);
  }

  focus() {
    this.#field.focus();
  }

  /** @param {string} result */
  setResult(result) {
    this.result = result;
    this.#form.replaceWith(element("pre", "result", [result]));
  }

  toJSON() {
    return { id: this.id, type: "function", function: { name: this.name, arguments: this.#arguments.textContent } };
  }
}
