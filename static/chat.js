"use strict";

const here = document.querySelector("main").dataset.here;
const composer = document.getElementById("composer");
const box = document.getElementById("text");
const keyField = composer.querySelector("[name=key]");
const scroller = document.getElementById("scroller");
const errorLine = document.getElementById("send-error");
const DRAFT = `${here}/draft`;
const NOT_SENT = "We could not send that. It is still in the box: check your connection and try again.";
const RETRY_MS = 1500;
// The server sends something at least every ten seconds.
const SILENCE_MS = 25000;

// The last message that we tried to send, until the conversation shows that it arrived.
let attempt = null;
// Ends the one request that we are listening to.
let hangUp = () => {};
let timer = null;
let sending = false;
// Why the last message did not get through.
let unsent = "";

const pendingReply = () => document.querySelector("[data-stream]");
const wordsSentWith = (key) => document.querySelector(`[data-key="${CSS.escape(key)}"] .words`)?.textContent;
// The server drops some unseen characters, and trims others than a browser does.
const visible = (text) => text?.replace(/[\s\p{Cc}\p{Cs}\uFFFD]/gu, "");
const nearEnd = () => scroller.scrollHeight - scroller.scrollTop - scroller.clientHeight < 80;
const scrollToEnd = () => { scroller.scrollTop = scroller.scrollHeight; };

function newKey() {
  return [...crypto.getRandomValues(new Uint32Array(3))].map((part) => part.toString(16)).join("-");
}

function draftChanged() {
  drafts.write(DRAFT, { text: box.value, key: keyField.value, attempt });
  const left = Number(box.dataset.limit) - [...box.value.trim()].length;
  const counter = document.getElementById("length");
  counter.textContent = left < 0 ? `${-left} too many` : left < 100 ? `${left} left` : "";
  counter.classList.toggle("over", left < 0);
  const following = nearEnd();
  box.style.height = "auto";
  box.style.height = `${box.scrollHeight + 2}px`;
  if (following) scrollToEnd();
}

function later(action, delay) {
  clearTimeout(timer);
  timer = setTimeout(action, delay);
}

function showReply(change) {
  const words = pendingReply().querySelector(".words");
  const following = nearEnd();
  words.textContent = change(words.textContent);
  if (following) scrollToEnd();
}

const handlers = {
  conversation(html) {
    document.getElementById("conversation").outerHTML = html;
    conversationChanged();
  },
  append: (text) => showReply((before) => before + text),
  replace: (text) => showReply(() => text),
  "looking-up"() {
    const note = pendingReply().querySelector(".looking-up");
    if (note.hidden) document.getElementById("announcer").textContent = "The AI is looking that up.";
    note.hidden = false;
    showReply(() => "");
  },
  over: () => location.replace(here),
};

// An EventSource can't send a message, and gives up for good after an error status.
async function* eventsOf(response, heard) {
  const reader = response.body.getReader();
  const decoder = new TextDecoder();
  let rest = "";
  for (let part = await reader.read(); !part.done; part = await reader.read()) {
    heard();
    const blocks = (rest + decoder.decode(part.value, { stream: true })).split("\n\n");
    rest = blocks.pop();
    for (const block of blocks) {
      const found = /^event: (.*)\ndata: (.*)$/.exec(block);
      if (found) yield [found[1], JSON.parse(found[2])];
    }
  }
}

// Follows the chat until it is the person's turn, after sending `message` if there is one.
async function listen(message) {
  hangUp();
  const line = new AbortController();
  let replaced = false;
  hangUp = () => { replaced = true; line.abort(); };
  const heard = () => later(() => line.abort(), SILENCE_MS);
  let problem = NOT_SENT;
  let finished = false;
  sending = Boolean(message);
  heard();
  try {
    const response = await fetch(`${here}/${message ? "messages" : "reply"}`, {
      method: message ? "POST" : "GET",
      body: message,
      headers: { Accept: "text/event-stream" },
      signal: line.signal,
    });
    const type = response.headers.get("Content-Type") ?? "";
    if (type.startsWith("text/event-stream")) {
      for await (const [name, text] of eventsOf(response, heard)) {
        sending = false;
        finished = name === "done" || name === "over";
        handlers[name]?.(text);
      }
    } else if (response.status === 413) {
      problem = `Your message is far too long. Shorten it to ${box.dataset.limit} characters or fewer.`;
    } else if (type.startsWith("application/json")) {
      problem = `${(await response.json()).problem ?? "We could not send that."} Your message is still in the box.`;
    }
  } catch { /* It is dealt with below, as is a stream that just stops. */ }
  if (replaced) return;
  clearTimeout(timer);
  if (sending) errorLine.textContent = unsent = problem;
  sending = false;
  // After a failed message too, since it may have been only our answer that was lost.
  if (!finished) later(listen, RETRY_MS * (1 + Math.random()));
}

function conversationChanged() {
  // Another tab, or an earlier wording, may have used the same key, so the words must match too.
  const arrived = attempt && visible(wordsSentWith(attempt.key)) === visible(attempt.text);
  if (arrived) {
    // Whatever was typed after pressing Send stays in the box.
    if (box.value.startsWith(attempt.text)) box.value = box.value.slice(attempt.text.length);
    attempt = null;
    unsent = "";
    signals.wereStored();
  }
  if (wordsSentWith(keyField.value) !== undefined) keyField.value = newKey();
  errorLine.textContent = document.getElementById("conversation").dataset.error || unsent;
  const bubble = pendingReply();
  document.getElementById("send").setAttribute("aria-disabled", Boolean(bubble));
  const announcer = document.getElementById("announcer");
  const last = document.querySelector(".message:last-child");
  announcer.textContent = bubble ? "The AI is typing." : last?.textContent ?? "";
  draftChanged();
  scrollToEnd();
}

box.addEventListener("input", draftChanged);
box.addEventListener("keydown", (event) => {
  if (event.key === "Enter" && !event.shiftKey && !event.isComposing) {
    event.preventDefault();
    composer.requestSubmit();
  }
});
// Keeps a phone's keyboard open when Send is tapped.
document.getElementById("send").addEventListener("mousedown", (event) => event.preventDefault());

composer.addEventListener("submit", (event) => {
  event.preventDefault();
  if (sending || pendingReply() || !box.value.trim()) return;
  attempt = { text: box.value, key: keyField.value };
  unsent = "";
  draftChanged();
  listen(new URLSearchParams(new FormData(composer)));
});
new ResizeObserver(scrollToEnd).observe(scroller);

const saved = drafts.read(DRAFT);
if (saved && !box.value) {
  box.value = saved.text;
  keyField.value = saved.key;
  attempt = saved.attempt;
}
conversationChanged();
if (pendingReply()) listen();
if (matchMedia("(pointer: fine)").matches) box.focus();
