"use strict";

const PERFETTO = "https://ui.perfetto.dev";

/**
 * Perfetto takes a trace by message, once it has answered a ping. Nothing is uploaded.
 * @param {ArrayBuffer} buffer
 */
function show(buffer) {
  const ui = window.open(PERFETTO);
  const said = document.getElementById("said");
  if (!ui) {
    said.textContent = "The browser blocked the new tab: allow pop-ups, and try again.";
    return;
  }
  said.textContent = "Waiting for ui.perfetto.dev…";
  const pinging = setInterval(() => ui.postMessage("PING", PERFETTO), 100);
  window.onmessage = (/** @type {MessageEvent} */ event) => {
    if (event.source === ui && event.data === "PONG") {
      clearInterval(pinging);
      window.onmessage = null;
      said.textContent = "";
      ui.postMessage({ perfetto: { buffer, title: document.title } }, PERFETTO);
    }
  };
}

const button = document.getElementById("perfetto");
const file = document.querySelector("input");
if (file) {
  button.onclick = () => file.click();
  file.onchange = async () => show(await file.files[0].arrayBuffer());
} else {
  button.onclick = () => show(Uint8Array.from(atob(button.dataset.trace), (it) => it.charCodeAt(0)).buffer);
}

/** @type {NodeListOf<HTMLElement>} */
const boxes = document.querySelectorAll(".frame > p");
boxes.forEach((box) => {
  box.title = `${box.textContent}\n${box.dataset.time}`;
  box.onclick = () => {
    document.querySelectorAll(".zoomed").forEach((it) => it.classList.remove("zoomed"));
    for (let frame = box.closest(".frame"); frame; frame = frame.parentElement.closest(".frame")) {
      frame.classList.add("zoomed");
    }
  };
});
