// The image: zoom, pan, brightness and contrast.

import { $ } from "./dom.js";

const STEP = 1.4;
const PAN_PIXELS = 80;
const PLAIN = { brightness: 1, contrast: 1, inverted: false };
const frame = $("viewer");
const image = $("image");
let view = { x: 0, y: 0, scale: 1, ...PLAIN };

const clamp = (value, low, high) => Math.min(Math.max(value, low), high);
const fittingScale = () =>
  Math.min(frame.clientWidth / image.naturalWidth, frame.clientHeight / image.naturalHeight);

// An image that overflows the frame may not leave a gap in it. One that fits is centred.
const confine = (start, length, room) =>
  length <= room ? (room - length) / 2 : clamp(start, room - length, 0);

function update(changes) {
  if (image.hidden) return;
  view = { ...view, ...changes };
  view.x = confine(view.x, image.naturalWidth * view.scale, frame.clientWidth);
  view.y = confine(view.y, image.naturalHeight * view.scale, frame.clientHeight);
  const { x, y, scale, brightness, contrast, inverted } = view;
  const plain = Object.keys(PLAIN).every((name) => view[name] === PLAIN[name]);
  image.style.transform = `translate(${x}px, ${y}px) scale(${scale})`;
  image.style.filter = plain
    ? ""
    : `invert(${Number(inverted)}) brightness(${brightness}) contrast(${contrast})`;
  $("scale").textContent = `${Math.round(scale * 100)}%`;
  $("adjusted").hidden = plain;
}

const fit = () => update({ scale: fittingScale(), ...PLAIN });
const pan = (right, down) => update({ x: view.x + right, y: view.y + down });

function zoom(factor, x = frame.clientWidth / 2, y = frame.clientHeight / 2) {
  const fitting = fittingScale();
  const scale = clamp(view.scale * factor, Math.min(fitting, 1), Math.max(fitting * 8, 16));
  const growth = scale / view.scale;
  update({ scale, x: x - (x - view.x) * growth, y: y - (y - view.y) * growth });
}

function pointIn(event) {
  const { left, top } = frame.getBoundingClientRect();
  return [event.clientX - left, event.clientY - top];
}

/** Resolves once the image can be seen. */
export async function showImage(blob) {
  URL.revokeObjectURL(image.src);
  image.src = URL.createObjectURL(blob);
  await new Promise((resolve, reject) => {
    image.onload = resolve;
    image.onerror = () => reject(new Error("The browser cannot show this image."));
  });
  image.hidden = $("zoom").hidden = false;
  $("placeholder").hidden = true;
  fit();
}

export function showMessage(text) {
  image.hidden = $("zoom").hidden = true;
  $("placeholder").hidden = false;
  $("message").textContent = text;
}

export const viewerKeys = {
  "+": () => zoom(STEP),
  "=": () => zoom(STEP),
  "-": () => zoom(1 / STEP),
  f: fit,
  i: () => update({ inverted: !view.inverted }),
  "shift+arrowleft": () => pan(PAN_PIXELS, 0),
  "shift+arrowright": () => pan(-PAN_PIXELS, 0),
  "shift+arrowup": () => pan(0, PAN_PIXELS),
  "shift+arrowdown": () => pan(0, -PAN_PIXELS),
};

frame.onwheel = (event) => {
  event.preventDefault();
  zoom(STEP ** clamp(-event.deltaY / 100, -1, 1), ...pointIn(event));
};
frame.ondblclick = (event) => zoom(STEP ** 2, ...pointIn(event));
frame.oncontextmenu = (event) => event.preventDefault();
frame.onpointerdown = (start) => {
  const from = view;
  frame.setPointerCapture(start.pointerId);
  frame.onpointermove = (event) => {
    const [right, down] = [event.clientX - start.clientX, event.clientY - start.clientY];
    if (!start.shiftKey && start.button !== 2) update({ x: from.x + right, y: from.y + down });
    else
      update({
        contrast: clamp(from.contrast * 2 ** (right / 200), 0.25, 8),
        brightness: clamp(from.brightness * 2 ** (-down / 300), 0.25, 8),
      });
  };
};
frame.onpointerup = frame.onpointercancel = () => (frame.onpointermove = null);
$("zoom-in").onclick = viewerKeys["+"];
$("zoom-out").onclick = viewerKeys["-"];
$("fit").onclick = fit;
new ResizeObserver(() => update({ scale: fittingScale() })).observe(frame);
