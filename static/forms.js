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

// The quality signals that the consent page names.
const signals = {
  restart() {
    Object.assign(this, { since: performance.now(), pasted: 0, away: 0, hiddenAt: null });
  },
  addTo(data) {
    data.set("_seconds", (performance.now() - this.since) / 1000);
    data.set("_pasted_characters", this.pasted);
    data.set("_away_seconds", this.away / 1000);
  },
};
signals.restart();

document.addEventListener("paste", (event) => {
  signals.pasted += [...event.clipboardData.getData("text")].length;
});
document.addEventListener("visibilitychange", () => {
  if (!document.hidden && signals.hiddenAt) signals.away += performance.now() - signals.hiddenAt;
  signals.hiddenAt = document.hidden ? performance.now() : null;
});
for (const form of document.querySelectorAll("form[data-signals]")) {
  form.addEventListener("formdata", (event) => signals.addTo(event.formData));
}

for (const form of document.querySelectorAll("form[data-remember]")) {
  const name = form.getAttribute("action");
  const fields = [...form.querySelectorAll("input, textarea")];
  const saved = drafts.read(name) ?? {};
  for (const field of fields.filter((one) => Object.hasOwn(saved, one.name))) {
    if (field.type === "radio") field.checked = field.value === saved[field.name];
    else field.value = saved[field.name];
  }
  form.addEventListener("input", () => drafts.write(name, Object.fromEntries(new FormData(form))));
}

if (document.querySelector("[data-forget]")) drafts.forget(document.querySelector("main").dataset.here);
document.querySelector("[data-focus]")?.focus();

// A page restored from the back button's cache may show a step that is over.
addEventListener("pageshow", (event) => {
  if (event.persisted) location.reload();
});
