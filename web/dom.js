// Building and finding elements. The page never parses HTML, so a string always becomes a text node.

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {string} className
 * @param {Iterable<Node | string>} children
 */
export function element(tag, className = "", children = []) {
  const node = document.createElement(tag);
  if (className) node.className = className;
  for (const child of children) node.append(child);
  return node;
}

/**
 * @param {string} label
 * @param {string} className
 * @param {() => void} onClick
 */
export function button(label, className, onClick) {
  const node = element("button", className, [label]);
  node.type = "button";
  node.addEventListener("click", onClick);
  return node;
}

/** @param {() => string} readText */
export function copyButton(readText) {
  const node = button("Copy", "quiet", async () => {
    node.textContent = await navigator.clipboard.writeText(readText()).then(
      () => "Copied",
      () => "Not allowed",
    );
    setTimeout(() => node.replaceChildren("Copy"), 1500);
  });
  // Browsers have no clipboard for plain HTTP from another host.
  node.hidden = !window.isSecureContext;
  return node;
}

/**
 * @template {HTMLElement} Type
 * @param {string} id
 * @param {new () => Type} type
 */
export function byId(id, type) {
  const node = document.getElementById(id);
  if (!(node instanceof type)) throw new Error(`The page has no ${type.name} #${id}.`);
  return node;
}

/**
 * Enter submits the field's form, unless it comes with Shift or ends an input method's composition.
 * @param {HTMLTextAreaElement} field
 */
export function submitOnEnter(field) {
  field.addEventListener("keydown", (event) => {
    if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
    event.preventDefault();
    field.form?.requestSubmit();
  });
}

/** @param {unknown} error */
export function messageOf(error) {
  return error instanceof Error ? error.message : String(error);
}
