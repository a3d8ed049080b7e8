// The note box. Its text belongs to one case, and is never dropped before it is saved.

import { $ } from "./dom.js";
import { save } from "./saving.js";

const box = $("note");
const BOTH_NOTES = "The box now holds both notes. Check it, and press Enter to save.";

export class Note {
  id = null;
  #saved = "";
  #revision;

  constructor({ onLeave, onFinish }) {
    box.value = "";
    box.onblur = onLeave;
    box.onkeydown = (event) => {
      const enter = event.key === "Enter" && !event.shiftKey && !event.isComposing;
      if (!enter && event.key !== "Escape") return;
      event.preventDefault();
      box.blur();
      onFinish();
    };
    addEventListener("beforeunload", (event) => this.unsaved && event.preventDefault());
  }

  get unsaved() {
    return box.value !== this.#saved;
  }

  get inUse() {
    return this.unsaved || document.activeElement === box;
  }

  /** Hands the box to a case, or with no `id` to none. */
  show(id = null, { note = "", revision } = {}) {
    if (id === this.id && this.inUse) return;
    box.disabled = id === null;
    box.value = note;
    [this.id, this.#saved, this.#revision] = [id, box.value, revision];
  }

  /** Says which case a new note would be for, if that is not the one on screen. */
  announce(number) {
    box.placeholder = `Note${number ? ` on case ${number}` : ""} (N to write, Enter to save)`;
  }

  async save() {
    const note = box.value;
    try {
      const state = await save(this.id, { note, revision: this.#revision }, () => BOTH_NOTES);
      [this.#saved, this.#revision] = [note, state.revision];
      return state;
    } catch (error) {
      if (error.state) {
        [this.#saved, this.#revision] = [error.state.note, error.state.revision];
        box.value = `${error.state.note}\n${box.value}`.trim();
      }
      throw error;
    }
  }
}
