"use strict";

// Back can bring this page out of the browser's cache. If its save never arrived, it holds the only
// copy of what was typed, so it is reloaded only when what is saved has changed.
addEventListener("pageshow", async (event) => {
  if (!event.persisted) return;
  const html = await fetch(location.href).then((answer) => answer.text(), () => "");
  const version = (page) => page.getElementById("section")?.getAttribute("name");
  const saved = version(new DOMParser().parseFromString(html, "text/html"));
  if (saved && saved !== version(document)) location.reload();
});
