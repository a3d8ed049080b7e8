// One part of a case: its frames, zoomed and panned by mouse, wheel or fingers.

import { element, showError } from "./dom.js";

export const STEP = 1.4;
const MISSING =
  "This image is missing or damaged, so the case takes no label. Skip it, or choose “Cannot tell”.";
const WHEEL_STEP = 50; // pixels for a frame. A mouse's notch is more, and a trackpad sends a few
export const clamp = (value, low, high) => Math.min(Math.max(value, low), high);

// An image that overflows the frame may not leave a gap in it. One that fits is centred.
const confine = (start, length, room) =>
  length <= room ? (room - length) / 2 : clamp(start, room - length, 0);

async function decoded(blob) {
  const image = Object.assign(new Image(), { alt: "The case", draggable: false });
  image.src = URL.createObjectURL(blob);
  await new Promise((resolve, reject) => {
    image.onload = resolve;
    image.onerror = () => reject(new Error("The browser cannot show this image."));
  }).finally(() => URL.revokeObjectURL(image.src));
  return image;
}

export class Pane {
  element;
  onZoom = () => {};
  onTone = () => {};
  #stage;
  #image;
  #view = { x: 0, y: 0, scale: 1 };
  #pointers = new Map();
  #fetchFrame;
  #slider;
  #counter = element("output", "quiet");
  #frame = 0;
  #loading = false;
  #wheeled = 0;
  #caption = element("p", "caption");

  /** Resolves once the first frame is ready to be seen. */
  static async load(frames, fetchFrame) {
    return new Pane(await decoded(await fetchFrame(0)), frames, fetchFrame);
  }

  constructor(image, frames, fetchFrame) {
    [this.#image, this.#fetchFrame] = [image, fetchFrame];
    this.#stage = element("div", "stage", image);
    const range = { type: "range", max: frames - 1, value: 0, ariaLabel: "Frame" };
    this.#slider = Object.assign(element("input"), range, { oninput: () => this.#follow() });
    const step = (text, ariaLabel, by) =>
      Object.assign(element("button", "", text), { ariaLabel, onclick: () => this.scroll(by) });
    const controls = [step("‹", "Step back", -1), this.#slider, step("›", "Step forward", 1)];
    const scroller = frames > 1 && element("div", "frames", ...controls, this.#counter);
    this.element = element("div", "pane", this.#caption, this.#stage, scroller);
    this.#drawCounter();

    this.#stage.onwheel = (event) => {
      event.preventDefault();
      if (frames > 1 && !event.ctrlKey) this.#wheel(event);
      else this.zoom(STEP ** clamp(-event.deltaY / 100, -1, 1), this.#pointOf(event));
    };
    this.#stage.ondblclick = (event) => this.zoom(STEP ** 2, this.#pointOf(event));
    this.#stage.oncontextmenu = (event) => event.preventDefault();
    this.#stage.onpointerdown = (event) => {
      this.#stage.setPointerCapture(event.pointerId);
      this.#pointers.set(event.pointerId, this.#pointOf(event));
    };
    this.#stage.onpointermove = (event) => this.#drag(event);
    this.#stage.onpointerup = this.#stage.onpointercancel = (event) => {
      this.#pointers.delete(event.pointerId);
    };
  }

  set caption(text) {
    this.#caption.textContent = text;
  }

  fit() {
    this.#update({ scale: this.#fittingScale });
  }

  pan(right, down) {
    this.#update({ x: this.#view.x + right, y: this.#view.y + down });
  }

  zoom(factor, [x, y] = [this.#stage.clientWidth / 2, this.#stage.clientHeight / 2]) {
    const [view, fitting] = [this.#view, this.#fittingScale];
    const scale = clamp(view.scale * factor, Math.min(fitting, 1), Math.max(fitting * 8, 16));
    const growth = scale / view.scale;
    this.#update({ scale, x: x - (x - view.x) * growth, y: y - (y - view.y) * growth });
  }

  scroll(frames) {
    this.#slider.valueAsNumber += frames;
    this.#follow();
  }

  get #fittingScale() {
    const { naturalWidth, naturalHeight } = this.#image;
    const { clientWidth, clientHeight } = this.#stage;
    return Math.min(clientWidth / naturalWidth, clientHeight / naturalHeight);
  }

  #update(changes) {
    const { x, y, scale } = { ...this.#view, ...changes };
    const view = (this.#view = {
      x: confine(x, this.#image.naturalWidth * scale, this.#stage.clientWidth),
      y: confine(y, this.#image.naturalHeight * scale, this.#stage.clientHeight),
      scale,
    });
    this.#image.style.transform = `translate(${view.x}px, ${view.y}px) scale(${scale})`;
    if ("scale" in changes) this.onZoom(scale);
  }

  #wheel({ deltaY, deltaMode }) {
    this.#wheeled += deltaMode ? deltaY * WHEEL_STEP : deltaY; // some browsers count lines
    if (Math.abs(this.#wheeled) < WHEEL_STEP) return;
    this.scroll(Math.sign(this.#wheeled));
    this.#wheeled = 0;
  }

  #pointOf(event) {
    const { left, top } = this.#stage.getBoundingClientRect();
    return [event.clientX - left, event.clientY - top];
  }

  #drag(event) {
    const [from, to] = [this.#pointers.get(event.pointerId), this.#pointOf(event)];
    if (!from) return;
    const other = [...this.#pointers.values()].find((point) => point !== from);
    this.#pointers.set(event.pointerId, to);
    const [right, down] = [to[0] - from[0], to[1] - from[1]];
    const span = ([x, y]) => Math.max(Math.hypot(x - other[0], y - other[1]), 1);
    if (other) this.zoom(span(to) / span(from), other);
    else if (event.shiftKey || event.buttons & 2) this.onTone(right, down);
    else this.pan(right, down);
  }

  /** Fetches one frame at a time, and passes over those that the slider has already left. */
  async #follow() {
    if (this.#loading) return;
    this.#loading = true;
    try {
      while (this.#frame !== this.#slider.valueAsNumber) {
        const frame = this.#slider.valueAsNumber;
        const image = await decoded(await this.#fetchFrame(frame));
        this.#image.replaceWith(image);
        [this.#image, this.#frame] = [image, frame];
        this.#update({});
        this.#drawCounter();
      }
    } catch (error) {
      this.#slider.value = this.#frame;
      showError(error);
    }
    this.#loading = false;
  }

  #drawCounter() {
    this.#counter.textContent = `Frame ${this.#frame + 1} of ${Number(this.#slider.max) + 1}`;
  }
}

/** Takes the place of a part that cannot be shown, so that the others do not seem to be all. */
export class MissingPane {
  #caption = element("p", "caption");
  element = element("div", "pane", this.#caption, element("p", "missing", MISSING));

  set caption(text) {
    this.#caption.textContent = text;
  }
}
