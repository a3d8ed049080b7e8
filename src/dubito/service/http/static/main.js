// The page's two modes, and the keys and drops that reach them.

import { getJson } from "./api.js";
import { $, showError } from "./dom.js";
import { Review } from "./review.js";
import { Upload } from "./upload.js";
import { viewerKeys } from "./viewer.js";

const modes = {};
const active = () => modes[document.body.dataset.mode];

async function switchTo(name) {
  if (modes[name] === active()) return;
  await active()?.leave();
  showError(null);
  document.body.dataset.mode = name;
  for (const tab of $("tabs").children) tab.ariaCurrent = String(tab.id === `tab-${name}`);
  await modes[name].enter();
}

function onKey(event) {
  const elsewhere = event.target.closest?.("#note, #covariates") || document.querySelector("dialog[open]");
  if (elsewhere || event.ctrlKey || event.metaKey || event.altKey) return;
  if (event.target.type === "range" && event.key.startsWith("Arrow")) return;
  const shifted = event.shiftKey && event.key.startsWith("Arrow");
  const key = (shifted ? "shift+" : "") + event.key.toLowerCase();
  const action = key === "?" ? $("help").onclick : (viewerKeys[key] ?? active().keys[key]);
  if (!action) return;
  event.preventDefault();
  // A key that is held down may zoom or pan, but must not run through unseen cases.
  if (!event.repeat || key in viewerKeys) action();
}

async function onDrop(event) {
  event.preventDefault();
  document.body.classList.remove("dragging");
  // The browser empties `dataTransfer` at the first pause.
  const files = [...event.dataTransfer.files];
  const hasFolder = [...event.dataTransfer.items].some((i) => i.webkitGetAsEntry()?.isDirectory);
  if (!files.length || !modes.upload) return;
  await switchTo("upload");
  await modes.upload.predict(files, hasFolder);
}

async function start() {
  const setup = await getJson("setup");
  if (setup.reading?.cases.length || setup.reading?.live) modes.review = new Review(setup);
  if (!setup.reading?.blind) modes.upload = new Upload(setup);
  if (!modes.review && !modes.upload) throw new Error("There are no cases to review.");

  $("guarantee").textContent = setup.guarantee;
  $("monitor").hidden = !setup.reading?.live || setup.reading.blind;
  $("tabs").hidden = !(modes.review && modes.upload);
  $("tab-review").onclick = () => switchTo("review");
  $("tab-upload").onclick = () => switchTo("upload");
  $("help").onclick = () => $("help-dialog").showModal();
  for (const button of document.querySelectorAll("[data-close]")) {
    button.addEventListener("click", () => button.closest("dialog").close());
  }
  addEventListener("keydown", onKey);
  // A clicked control gives up the focus, or Space would press it again on another case.
  addEventListener("click", (event) => {
    if (event.detail) event.target.closest("button, input:not(#covariates *)")?.blur();
  });
  addEventListener("drop", onDrop);
  addEventListener("dragleave", () => document.body.classList.remove("dragging"));
  document.ondragenter = document.ondragover = (event) => {
    event.preventDefault();
    document.body.classList.add("dragging");
  };
  await switchTo(modes.review ? "review" : "upload");
}

addEventListener("hashchange", () => location.reload()); // a link with a new token
start().catch(showError);
