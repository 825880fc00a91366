"use strict";

const here = document.querySelector("main").dataset.here;
const composer = document.getElementById("composer");
const box = document.getElementById("text");
const keyField = composer.querySelector("[name=key]");
const announcer = document.getElementById("announcer");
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
// The reply that is being written, with its last tags left open.
let replyHtml = "";

const pendingReply = () => document.querySelector("[data-stream]");
const wordsSentWith = (key) => document.querySelector(`[data-key="${CSS.escape(key)}"] .words`)?.textContent;
// The server drops some unseen characters, and trims others than a browser does.
const visible = (text) => text?.replace(/[\s\p{Cc}\p{Cs}\uFFFD]/gu, "");

function newKey() {
  return [...crypto.getRandomValues(new Uint32Array(3))].map((part) => part.toString(16)).join("-");
}

function draftChanged() {
  drafts.write(DRAFT, { text: box.value, key: keyField.value, attempt });
  const left = Number(box.dataset.limit) - [...box.value.trim()].length;
  const counter = document.getElementById("length");
  counter.textContent = left < 0 ? `${-left} too many` : left < 100 ? `${left} left` : "";
  counter.classList.toggle("over", left < 0);
  reading.keepPlace(() => {
    box.style.height = "auto";
    box.style.height = `${box.scrollHeight + 2}px`;
  });
}

function later(action, ms) {
  clearTimeout(timer);
  timer = setTimeout(action, ms);
}

function showReply(html) {
  replyHtml = html;
  const bubble = pendingReply();
  reading.keepPlace(() => {
    patchChildren(bubble.querySelector(".words"), parsed(html));
    if (html) bubble.querySelector(".looking-up").hidden = true;
  });
  if (html || !delay.isRetrying()) delay.restart(html ? "stalled" : "slow");
}

function showConversation(html) {
  const shown = document.getElementById("conversation");
  const fresh = parsed(html).firstElementChild;
  const list = fresh.querySelector(".messages");
  const known = [...shown.querySelectorAll("[data-role]")].slice(0, fresh.dataset.known);
  list.replaceChildren(...known.map((one) => one.cloneNode(true)), ...list.children);
  const turnOf = (one) => one.querySelector("[name=turn]").value;
  const bubble = fresh.querySelector("[data-stream] .words");
  if (!bubble || !pendingReply() || turnOf(fresh) !== turnOf(shown)) {
    replyHtml = "";
    delay.restart(bubble && "slow");
  }
  // After a lost connection, they may be in the middle of reading it.
  bubble?.append(parsed(replyHtml));
  reading.keepPlace(() => patch(shown, fresh));
  conversationChanged();
}

const handlers = {
  conversation: showConversation,
  append: (html) => showReply(replyHtml + html),
  replace: showReply,
  retrying: delay.retrying,
  "looking-up"() {
    const note = pendingReply().querySelector(".looking-up");
    if (note.hidden) announcer.textContent = "The AI is looking that up.";
    note.hidden = false;
    showReply("");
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
        delay.connected(true);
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
  if (finished) return;
  delay.connected(false);
  later(listen, RETRY_MS * (1 + Math.random()));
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
  const { error, mayFinish } = document.getElementById("conversation").dataset;
  errorLine.textContent = error || unsent;
  document.getElementById("finish").hidden = mayFinish === undefined;
  const bubble = pendingReply();
  document.getElementById("send").setAttribute("aria-disabled", Boolean(bubble));
  const last = [...document.querySelectorAll(".message:last-child > :not(noscript)")];
  announcer.textContent = bubble ? "The AI is typing." : last.map((part) => part.textContent).join(" ");
  draftChanged();
}

box.addEventListener("input", draftChanged);
box.addEventListener("keydown", (event) => {
  // Safari ends a composition before the Enter that confirms it, and only this code tells.
  const isComposing = event.isComposing || event.keyCode === 229;
  if (event.key === "Enter" && !event.shiftKey && !isComposing) {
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
  reading.toEnd();
  delay.restart("sending");
  listen(new URLSearchParams(new FormData(composer)));
});

const saved = drafts.read(DRAFT);
if (saved && !box.value) {
  box.value = saved.text;
  keyField.value = saved.key;
  attempt = saved.attempt;
}
conversationChanged();
if (pendingReply()) {
  delay.restart("slow");
  listen();
}
if (matchMedia("(pointer: fine)").matches) box.focus();
