"use strict";

// A slow action says what it is doing, and a second press sends nothing.
document.addEventListener("submit", (event) => {
  const { submitter } = event;
  if (!submitter?.dataset.busy || event.defaultPrevented) return;
  if (submitter.getAttribute("aria-disabled") === "true") return event.preventDefault();
  submitter.setAttribute("aria-disabled", "true");
  submitter.textContent = submitter.dataset.busy;
});

// <button data-copy="id"> copies that element's text. Without a clipboard, it selects it.
document.addEventListener("click", async ({ target }) => {
  if (target.closest("[data-print]")) print();
  const button = target.closest("[data-copy]");
  if (!button) return;
  const source = document.getElementById(button.dataset.copy);
  try {
    await navigator.clipboard.writeText(source.value ?? source.textContent);
    const label = (button.dataset.label ??= button.innerHTML);
    button.textContent = "Copied";
    setTimeout(() => { button.innerHTML = label; }, 1500);
  } catch {
    getSelection().selectAllChildren(source);
  }
});

for (const link of document.querySelectorAll("nav [aria-current]")) {
  const strip = link.parentElement;
  strip.scrollLeft = link.offsetLeft - strip.offsetLeft - (strip.clientWidth - link.offsetWidth) / 2;
}

// Inside [data-switched], a [data-for] part shows only for the values of [data-switch] that it lists.
for (const scope of document.querySelectorAll("[data-switched]")) {
  const update = () => {
    const { value } = scope.querySelector("[data-switch] select, [data-switch]:checked");
    for (const part of scope.querySelectorAll("[data-for]")) part.hidden = !part.dataset.for.split(" ").includes(value);
  };
  if (!scope.querySelector("[data-switch]")) continue;
  scope.addEventListener("change", update);
  update();
}

for (const form of document.querySelectorAll("form[data-guarded]")) {
  let unsaved = form.dataset.guarded === "unsaved";
  form.addEventListener("input", () => {
    unsaved = true;
    form.querySelector("[data-unsaved]").textContent = "Not saved yet";
  });
  form.addEventListener("submit", () => { unsaved = false; });
  addEventListener("beforeunload", (event) => unsaved && event.preventDefault());
}

// Another poll would start the same navigation afresh, so a slow page would never arrive.
let leaving = false;
document.addEventListener("htmx:beforeOnLoad", ({ detail }) => {
  leaving ||= Boolean(detail.xhr.getResponseHeader("HX-Redirect"));
});
document.addEventListener("htmx:beforeRequest", (event) => leaving && event.preventDefault());

// A page that refreshes itself says when it can't, or stale figures would pass for live ones.
document.addEventListener("htmx:configRequest", ({ detail }) => {
  if (detail.elt.matches("[hx-trigger*=every]")) detail.timeout = 15_000;
});
document.addEventListener("htmx:afterRequest", ({ detail }) => {
  const { status } = detail.xhr;
  const notice = document.getElementById("lost-server");
  notice.hidden = leaving || (status > 0 && status < 500);
  if (!notice.hidden) notice.textContent ||= "This page has lost the server, so what it shows may be out of date. It keeps trying.";
});
