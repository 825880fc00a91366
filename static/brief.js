"use strict";

// The scenario's card: a column beside the chat, or on a narrow screen a drawer over it.
{
  const brief = document.querySelector(".brief");
  const summary = brief.querySelector("summary");
  const wide = matchMedia("(min-width: 60rem)");
  const announce = (text) => { document.getElementById("announcer").textContent = text; };

  const back = Object.assign(document.createElement("button"), { className: "button to-chat", textContent: "Go to the chat" });
  back.addEventListener("click", () => {
    brief.open = false;
    fit();
    document.getElementById("text").focus();
  });
  brief.querySelector(".brief-body").append(back);

  const fit = () => {
    if (wide.matches) brief.open = true;
    summary.tabIndex = wide.matches ? -1 : 0;
    // What the drawer covers must not be reached by the keyboard either.
    const covered = brief.open && !wide.matches;
    for (const id of ["ways-out", "scroller", "composer"]) document.getElementById(id).inert = covered;
  };
  wide.addEventListener("change", fit);
  brief.addEventListener("toggle", fit);
  brief.addEventListener("keydown", ({ key }) => {
    if (key === "Escape" && !wide.matches) back.click();
  });
  fit();

  async function copy(code) {
    try {
      await navigator.clipboard.writeText(code.textContent);
    } catch {
      // Pages on plain HTTP have no clipboard interface.
      getSelection().selectAllChildren(code);
      if (!document.execCommand("copy")) return false;
    }
    return true;
  }

  for (const code of brief.querySelectorAll("code")) {
    const button = Object.assign(document.createElement("button"), { className: "copyable" });
    button.setAttribute("aria-label", `Copy ${code.textContent}`);
    code.replaceWith(button);
    button.append(code);
    button.addEventListener("click", async () => {
      if (!(await copy(code))) return;
      announce(`Copied ${code.textContent}`);
      for (const other of brief.querySelectorAll(".copied")) other.classList.remove("copied");
      button.classList.add("copied");
    });
  }
  if (brief.querySelector(".copyable")) brief.querySelector(".hint").append(" Select a highlighted detail to copy it.");
}
