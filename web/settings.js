// The settings dialog and the thinking switch. The dialog's values are kept in the browser between visits.
import { byId, messageOf } from "./dom.js";
import { counted } from "./statistics.js";
import { EXAMPLE_TOOLS, parseTools } from "./tools.js";

const dialog = byId("settings", HTMLDialogElement);
const system = byId("system", HTMLTextAreaElement);
const temperature = byId("temperature", HTMLInputElement);
const maxTokens = byId("max-tokens", HTMLInputElement);
const tools = byId("tools", HTMLTextAreaElement);
const toolCount = byId("tool-count", HTMLButtonElement);
const fields = [system, temperature, maxTokens, tools];

/** @param {HTMLElement} field */
function saved(field) {
  return localStorage.getItem(`emtri.${field.id}`) ?? "";
}

/** @param {HTMLInputElement | HTMLTextAreaElement} field */
function save(field) {
  localStorage.setItem(`emtri.${field.id}`, field.value);
  showToolCount();
}

/** @param {HTMLInputElement} field */
function savedNumber(field) {
  return saved(field) ? Number(saved(field)) : undefined;
}

function showToolCount() {
  const count = parseTools(saved(tools)).length;
  toolCount.textContent = counted(count, "tool");
  toolCount.hidden = count === 0;
}

function checkTools() {
  try {
    parseTools(tools.value);
    tools.setCustomValidity("");
  } catch (error) {
    tools.setCustomValidity(messageOf(error));
  }
}

function fillInExampleTools() {
  tools.value = JSON.stringify(EXAMPLE_TOOLS, null, 2);
  checkTools();
}

function openDialog() {
  for (const field of fields) field.value = saved(field);
  checkTools();
  dialog.showModal();
}

/** Leaves tools of the user's own in place. */
export function declareExampleTools() {
  if (parseTools(saved(tools)).length > 0) return;
  fillInExampleTools();
  save(tools);
}

/**
 * The members of a chat-completions request for this history. What is not set is left to the server.
 * @param {object[]} history
 */
export function requestBody(history) {
  const declared = parseTools(saved(tools));
  return {
    messages: saved(system).trim() ? [{ role: "system", content: saved(system) }, ...history] : history,
    tools: declared.length > 0 ? declared : undefined,
    thinking: { type: new FormData(byId("composer", HTMLFormElement)).get("thinking") },
    temperature: savedNumber(temperature),
    max_tokens: savedNumber(maxTokens),
  };
}

export function setUpSettings() {
  byId("open-settings", HTMLButtonElement).addEventListener("click", openDialog);
  toolCount.addEventListener("click", openDialog);
  tools.addEventListener("input", checkTools);
  byId("example-tools", HTMLButtonElement).addEventListener("click", fillInExampleTools);
  byId("cancel-settings", HTMLButtonElement).addEventListener("click", () => dialog.close());
  byId("settings-form", HTMLFormElement).addEventListener("submit", () => fields.forEach(save));
  showToolCount();
}
