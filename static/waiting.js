"use strict";

const place = document.getElementById("place");

async function askAgain() {
  try {
    const response = await fetch(location.href, { signal: AbortSignal.timeout(20000) });
    if (response.ok) {
      const now = new DOMParser().parseFromString(await response.text(), "text/html").getElementById("place");
      if (!now) return location.reload();
      // A screen reader would announce even the same words again.
      if (now.textContent !== place.textContent) place.textContent = now.textContent;
      place.dataset.seconds = now.dataset.seconds;
    }
  } catch { /* They keep their place, and we ask again. */ }
  setTimeout(askAgain, 1000 * place.dataset.seconds);
}

setTimeout(askAgain, 1000 * place.dataset.seconds);
