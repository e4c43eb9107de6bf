// The API key: asked for when the server refuses a request, and kept for the life of the tab.
import { byId } from "./dom.js";

const STORAGE_NAME = "emtri.key";
const dialog = byId("key-dialog", HTMLDialogElement);
const field = byId("key", HTMLInputElement);

/** @returns {Record<string, string>} */
export function keyHeaders() {
  const key = sessionStorage.getItem(STORAGE_NAME);
  return key ? { Authorization: `Bearer ${key}` } : {};
}

/** Resolves to whether the user gave a key. */
export async function askForKey() {
  byId("key-refused", HTMLElement).hidden = !sessionStorage.getItem(STORAGE_NAME);
  field.value = "";
  dialog.returnValue = "";
  dialog.showModal();
  await new Promise((resolve) => dialog.addEventListener("close", resolve, { once: true }));
  if (!dialog.returnValue) return false;
  sessionStorage.setItem(STORAGE_NAME, field.value.trim());
  return true;
}
