// A case's parts side by side, and the controls that act on all of them.

import { $ } from "./dom.js";
import { STEP } from "./pane.js";

const PAN_PIXELS = 80;
const [brightness, contrast] = [$("brightness"), $("contrast")]; // each in doublings
let panes = [];
let inverted = false;

const onAll =
  (action, ...values) =>
  () =>
    panes.forEach((pane) => pane[action]?.(...values));

function drawTone() {
  const [light, steepness] = [2 ** brightness.value, 2 ** contrast.value];
  const plain = light === 1 && steepness === 1 && !inverted;
  const filter = `invert(${Number(inverted)}) brightness(${light}) contrast(${steepness})`;
  $("viewer").style.setProperty("--tone", plain ? "none" : filter);
  $("invert").ariaPressed = String(inverted);
  $("fit").classList.toggle("adjusted", !plain);
}

function dragTone(right, down) {
  contrast.valueAsNumber += right / 200;
  brightness.valueAsNumber -= down / 300;
  drawTone();
}

function invert() {
  inverted = !inverted;
  drawTone();
}

function reset() {
  [brightness.value, contrast.value, inverted] = [0, 0, false];
  drawTone();
  onAll("fit")();
}

/** As many columns as leave the largest squares. */
function arrange() {
  const { clientWidth, clientHeight } = $("viewer");
  const side = (n) => Math.min(clientWidth / n, clientHeight / Math.ceil(panes.length / n));
  const columns = panes.reduce((best, _, at) => (side(at + 1) > side(best) ? at + 1 : best), 1);
  $("viewer").style.setProperty("--columns", columns);
  onAll("fit")();
}

export function showPanes(shown) {
  panes = shown;
  for (const pane of panes) {
    pane.onTone = dragTone;
    pane.onZoom = (scale) => ($("scale").textContent = `${Math.round(scale * 100)}%`);
  }
  $("viewer").replaceChildren(...panes.map((pane) => pane.element));
  $("display").inert = !panes.length;
  $("placeholder").hidden = true;
  arrange();
  reset();
}

export function showMessage(text) {
  showPanes([]);
  $("placeholder").hidden = false;
  $("message").textContent = text;
}

export const viewerKeys = {
  "+": onAll("zoom", STEP),
  "=": onAll("zoom", STEP),
  "-": onAll("zoom", 1 / STEP),
  f: reset,
  i: invert,
  arrowup: onAll("scroll", -1),
  arrowdown: onAll("scroll", 1),
  "shift+arrowleft": onAll("pan", PAN_PIXELS, 0),
  "shift+arrowright": onAll("pan", -PAN_PIXELS, 0),
  "shift+arrowup": onAll("pan", 0, PAN_PIXELS),
  "shift+arrowdown": onAll("pan", 0, -PAN_PIXELS),
};

brightness.oninput = contrast.oninput = drawTone;
$("invert").onclick = invert;
$("zoom-in").onclick = viewerKeys["+"];
$("zoom-out").onclick = viewerKeys["-"];
$("fit").onclick = reset;
new ResizeObserver(arrange).observe($("viewer"));
