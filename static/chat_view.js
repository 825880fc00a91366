"use strict";

// What the chat shows, apart from its words: where it is scrolled to, and why a reply is late.

function parsed(html) {
  return Object.assign(document.createElement("template"), { innerHTML: html }).content;
}

// Changes only what differs, so that a selection, the focus and a scrolled table stay as they are.
function patch(node, fresh) {
  if (node.isEqualNode(fresh)) return;
  if (node.nodeName !== fresh.nodeName) {
    node.replaceWith(fresh);
  } else if (node.nodeType === Node.TEXT_NODE) {
    if (fresh.data.startsWith(node.data)) node.appendData(fresh.data.slice(node.length));
    else node.data = fresh.data;
  } else {
    for (const name of node.getAttributeNames()) if (!fresh.hasAttribute(name)) node.removeAttribute(name);
    for (const { name, value } of fresh.attributes) node.setAttribute(name, value);
    patchChildren(node, fresh);
  }
}

function patchChildren(node, fresh) {
  const wanted = [...fresh.childNodes];
  while (node.childNodes.length > wanted.length) node.lastChild.remove();
  wanted.forEach((child, at) => (node.childNodes[at] ? patch(node.childNodes[at], child) : node.append(child)));
}

// The chat follows a growing reply until its start reaches the top, and then stays for the reader.
// Once they have scrolled past that start to the end, it follows the end.
const reading = (() => {
  const scroller = document.getElementById("scroller");
  const wayDown = document.getElementById("way-down");
  const NEAR_PX = 24;
  const ABOVE_REPLY_PX = 12;
  const end = () => scroller.scrollHeight - scroller.clientHeight;
  let atEnd = true;
  let height = null;

  function measure() {
    // A change of height moves the end, and not the reader.
    if (height !== scroller.clientHeight) return;
    atEnd = end() - scroller.scrollTop < NEAR_PX;
    wayDown.hidden = atEnd;
  }

  function follow(from) {
    if (atEnd) {
      const start = (scroller.querySelector(".agent:last-child")?.offsetTop ?? Infinity) - ABOVE_REPLY_PX;
      scroller.scrollTop = from > start + 1 ? end() : Math.min(start, end());
    }
    height = scroller.clientHeight;
    measure();
  }

  scroller.addEventListener("scroll", measure);
  new ResizeObserver(() => follow(scroller.scrollTop)).observe(scroller);
  // Keeps a phone's keyboard as it is.
  wayDown.addEventListener("mousedown", (event) => event.preventDefault());
  wayDown.addEventListener("click", () => {
    if (document.activeElement === wayDown) scroller.focus();
    scroller.scrollTop = end();
    measure();
  });

  return {
    keepPlace(change) {
      measure();
      const from = scroller.scrollTop;
      change();
      follow(from);
    },
    toEnd() { scroller.scrollTop = end(); },
  };
})();

// Its words and times come with the page, and are the same in every arm.
const delay = (() => {
  const notice = document.getElementById("delay");
  const { firstWords, nextWords } = notice.dataset;
  let timer = null;
  let isLate = false;
  // What we are waiting for, and what we know to have gone wrong: names of the notice's wordings.
  let awaited = null;
  const troubles = new Set();

  function show() {
    const cause = ["offline", "retrying"].find((one) => troubles.has(one)) ?? awaited;
    const text = isLate ? notice.dataset[cause] : "";
    // A screen reader would say it again.
    if (notice.textContent !== text) notice.textContent = text;
  }

  function lateAfter(seconds) {
    clearTimeout(timer);
    if (seconds !== null) timer = setTimeout(() => { isLate = true; show(); }, 1000 * seconds);
  }

  return {
    isRetrying: () => troubles.has("retrying"),
    // Something has happened, so the wait for the next thing, if any, begins now.
    restart(next) {
      [awaited, isLate] = [next, false];
      troubles.clear();
      lateAfter(next && (next === "slow" ? firstWords : nextWords));
      show();
    },
    retrying() {
      troubles.add("retrying");
      // Words that they were reading are about to go.
      isLate ||= awaited === "stalled";
      show();
    },
    connected(isConnected) {
      if (isConnected) troubles.delete("offline");
      else if (!troubles.has("offline")) {
        troubles.add("offline");
        lateAfter(nextWords);
      }
      show();
    },
  };
})();
