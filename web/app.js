// The chat page's entry: connects the composer, the header and the keyboard to the current chat.
import { fetchModel } from "./api.js";
import { Tray } from "./attachments.js";
import { Chat } from "./chat.js";
import { button, byId, messageOf, submitOnEnter } from "./dom.js";
import { declareExampleTools, setUpSettings } from "./settings.js";

const STARTERS = [
  { text: "What can you do?", needsTools: false },
  { text: "What is the weather in Paris?", needsTools: true },
  { text: "What is 12 * 7?", needsTools: true },
];
const NEAR_END_PIXELS = 40;

const scroller = byId("scroller", HTMLElement);
const transcript = byId("transcript", HTMLElement);
const welcome = byId("welcome", HTMLElement);
const notice = byId("notice", HTMLElement);
const message = byId("message", HTMLTextAreaElement);
const sendButton = byId("send", HTMLButtonElement);
const stopButton = byId("stop", HTMLButtonElement);
const tray = new Tray((text) => notice.replaceChildren(text));

let chat = new Chat(showState);
let followsEnd = true;

function showState() {
  // The focus would be lost with the button or the field that has just gone.
  const focused = document.activeElement;
  if (focused === document.body || focused === stopButton) message.focus();
  sendButton.hidden = chat.busy;
  stopButton.hidden = !chat.busy;
  welcome.hidden = chat.node.hasChildNodes();
  if (chat.busy) followsEnd = true;
}

function startChat() {
  chat.stop();
  chat = new Chat(showState);
  transcript.replaceChildren(chat.node);
  showState();
  message.focus();
}

/**
 * With whatever is in the tray.
 * @param {string} text
 */
async function send(text) {
  const attachments = await tray.take();
  if (chat.busy || (!text.trim() && attachments.length === 0)) return;
  notice.textContent = "";
  message.focus();
  chat.send(text, attachments);
}

function setUpComposer() {
  submitOnEnter(message);
  byId("composer", HTMLFormElement).addEventListener("submit", (event) => {
    event.preventDefault();
    if (chat.busy) return;
    send(message.value);
    message.value = "";
  });
  stopButton.addEventListener("click", () => chat.stop());
  document.addEventListener("keydown", (event) => {
    if (event.key === "Escape" && !event.isComposing && !document.querySelector("dialog[open]")) chat.stop();
  });
}

function setUpStarters() {
  for (const { text, needsTools } of STARTERS) {
    const starter = button(text, "", () => {
      if (needsTools) declareExampleTools();
      send(text);
    });
    if (needsTools) starter.title = "Declares the example tools, unless you have your own";
    byId("starters", HTMLElement).append(starter);
  }
}

/** Keeps the end of the chat in view, unless the user has scrolled up to read. */
function setUpScrolling() {
  let lastTop = 0;
  scroller.addEventListener("scroll", () => {
    const nearEnd = scroller.scrollHeight - scroller.scrollTop - scroller.clientHeight < NEAR_END_PIXELS;
    if (nearEnd || scroller.scrollTop < lastTop) followsEnd = nearEnd;
    lastTop = scroller.scrollTop;
  });
  // An opened fold should stay where it is.
  transcript.addEventListener("click", (event) => {
    if (!chat.busy && event.target instanceof Element && event.target.closest("summary")) followsEnd = false;
  });
  const resizes = new ResizeObserver(() => {
    if (followsEnd) scroller.scrollTop = scroller.scrollHeight;
  });
  resizes.observe(transcript);
  resizes.observe(scroller); // it shrinks when the composer grows
}

async function showModel() {
  try {
    const model = await fetchModel();
    byId("model", HTMLElement).textContent = model.id;
    if (model.architecture.input_modalities.includes("image")) tray.enable();
  } catch (error) {
    notice.textContent = messageOf(error);
  }
}

setUpSettings();
setUpComposer();
setUpStarters();
setUpScrolling();
byId("new-chat", HTMLButtonElement).addEventListener("click", startChat);
// Nothing keeps the chat, so the browser asks before a reload or a closed tab loses it.
window.addEventListener("beforeunload", (event) => {
  if (chat.node.hasChildNodes()) event.preventDefault();
});
startChat();
showModel();
