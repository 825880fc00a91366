"use strict";

// Storage can be full or blocked, and the study must work without it.
const drafts = {
  read(name) {
    try { return JSON.parse(localStorage.getItem(name)); } catch { return null; }
  },
  write(name, value) {
    try { localStorage.setItem(name, JSON.stringify(value)); } catch { /* The page still holds it. */ }
  },
  forget(prefix) {
    try {
      for (const name of Object.keys(localStorage)) {
        if (name.startsWith(prefix)) localStorage.removeItem(name);
      }
    } catch { /* Nothing was stored. */ }
  },
};

// The quality signals that the consent page names. The tab keeps them from page to page until the
// server has stored them, so a reload or a refused form loses none, and none is counted twice.
const signals = (() => {
  const { here, step } = document.querySelector("main")?.dataset ?? {};
  const name = `${here}/signals`;
  // Once a form has been stored, the next page is at another place.
  const place = `${step} ${document.querySelector("form[data-remember]")?.getAttribute("action")}`;
  // Time in the waiting room is our delay, and not their absence.
  let counting = Boolean(step) && step !== "waiting" && step !== "exit";
  let kept = null;
  try { kept = JSON.parse(sessionStorage.getItem(name)); } catch { /* This page starts afresh. */ }
  const unstored = kept ?? { pasted: 0, away: 0, sent: null };
  let since = performance.now();
  // A chat that ends while they are away loads the next page unseen.
  let hiddenAt = kept && document.hidden ? since : null;

  function update(pasted = 0) {
    if (!counting) return;
    const now = performance.now();
    unstored.pasted += pasted;
    unstored.away += now - (hiddenAt ?? now);
    hiddenAt = document.hidden ? now : null;
    try { sessionStorage.setItem(name, JSON.stringify(unstored)); } catch { /* The page holds it. */ }
  }

  function wereStored() {
    unstored.pasted -= unstored.sent?.pasted ?? 0;
    unstored.away -= unstored.sent?.away ?? 0;
    unstored.sent = null;
    since = performance.now();
    update();
  }

  if (unstored.sent && unstored.sent.place !== place) wereStored();
  document.addEventListener("paste", (event) => update([...event.clipboardData.getData("text")].length));
  document.addEventListener("visibilitychange", () => update());
  addEventListener("pagehide", () => {
    update();
    counting = false;
  });
  document.addEventListener("formdata", ({ target, formData }) => {
    if (!target.matches("[data-signals]")) return;
    update();
    unstored.sent = { place, pasted: unstored.pasted, away: unstored.away };
    update();
    formData.set("_seconds", (performance.now() - since) / 1000);
    formData.set("_pasted_characters", unstored.pasted);
    formData.set("_away_seconds", unstored.away / 1000);
  });
  return { wereStored };
})();

for (const form of document.querySelectorAll("form[data-remember]")) {
  const name = form.getAttribute("action");
  const fields = [...form.querySelectorAll("input, textarea")];
  const saved = drafts.read(name) ?? {};
  for (const field of fields.filter((one) => Object.hasOwn(saved, one.name))) {
    if (field.type === "radio") field.checked = field.value === saved[field.name];
    else field.value = saved[field.name];
  }
  form.addEventListener("input", () => {
    // Making a FormData would count as sending the signals.
    const given = fields.filter((field) => field.type !== "radio" || field.checked);
    drafts.write(name, Object.fromEntries(given.map((field) => [field.name, field.value])));
  });
}

if (document.querySelector("[data-forget]")) drafts.forget(document.querySelector("main").dataset.here);
document.querySelector("[data-focus]")?.focus();

// A page restored from the back button's cache may show a step that is over. The protocol's
// editor decides for itself, in editor.js.
addEventListener("pageshow", (event) => {
  if (event.persisted && !document.getElementById("section")) location.reload();
});
