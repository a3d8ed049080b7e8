// Working through the cases. A label only ever goes to the case that is on the screen, and the
// page moves on only once the server has stored it.

import { getBlob, getJson, postJson } from "./api.js";
import { showCard, showWithheld } from "./card.js";
import { $, element, showError } from "./dom.js";
import { showImage, showMessage } from "./viewer.js";
import { Worklist, describe, showHistory } from "./worklist.js";

const FREE_KEYS = "1234567890acdeghjklmopqrstvwyz";
const UNSURE = { verdict: "unsure", label: null };

/** Scores such as 0, 1+ and 2+ answer to their own digits, or 1 would mean 0. */
function keysFor(classes) {
  const digits = classes.map((name) => name.match(/^\D*(\d)\D*$/)?.[1]);
  const usable = digits.every(Boolean) && new Set(digits).size === classes.length;
  return usable ? digits : [...FREE_KEYS];
}

export class Review {
  keys = {
    arrowleft: () => this.#step(-1),
    arrowright: () => this.#step(1),
    u: () => this.#undo(),
    n: () => $("note").focus(),
    b: () => $("blind").click(),
  };
  #classes;
  #list;
  #index;
  #blind;
  #choices = [];
  #undoable = [];
  #ahead = {};
  #work = Promise.resolve();
  #moves = 0; // changes of case that have not reached the screen yet

  constructor({ classes, reading }) {
    this.#classes = classes;
    this.#list = new Worklist(reading, (index) => this.#move(() => this.#open(index)));
    const last = reading.cases.findIndex((each) => each.id === reading.last);
    const lastIsOpen = reading.cases[last]?.verdict === "open";
    this.#index = Math.max(lastIsOpen ? last : this.#list.nextOpen(last), 0);
    this.#blind = reading.blind || localStorage.getItem("blind") === "true";

    const keys = keysFor(classes);
    classes.forEach((label, at) => this.#addChoice(keys[at], label, { verdict: "labelled", label }));
    this.#addChoice("x", "Cannot tell", UNSURE);
    $("labels").classList.toggle("many", classes.length > 4);
    $("previous").onclick = this.keys.arrowleft;
    $("next").onclick = this.keys.arrowright;
    $("undo").onclick = this.keys.u;
    $("blind").disabled = reading.blind;
    $("blind").onclick = () => this.#move(() => this.#toggleBlind());
    $("note").onblur = () => this.#queue(() => this.#saveNote());
    $("note").onkeydown = (event) => {
      const enter = event.key === "Enter" && !event.shiftKey && !event.isComposing;
      if (!enter && event.key !== "Escape") return;
      event.preventDefault();
      $("note").blur();
    };
    $("note").value = this.#current.note;
    addEventListener("beforeunload", (event) => this.#noteChanged && event.preventDefault());
  }

  enter() {
    showMessage("");
    return this.#move(() => this.#open(this.#index));
  }

  leave() {
    $("status").textContent = "";
    return this.#work;
  }

  get #current() {
    return this.#list.cases[this.#index];
  }

  get #noteChanged() {
    return $("note").value !== this.#current.note;
  }

  #addChoice(key, text, choice) {
    const button = element("button", "", key && element("kbd", "", key.toUpperCase()), text);
    button.onclick = () => this.#label(choice);
    if (key) this.keys[key] = button.onclick;
    this.#choices.push({ button, ...choice });
    $("labels").append(button);
  }

  #queue(task) {
    return (this.#work = this.#work.then(task).catch(showError));
  }

  #move(task) {
    this.#countMoves(+1);
    showError(null);
    return this.#queue(task).then(() => this.#countMoves(-1));
  }

  #countMoves(change) {
    this.#moves += change;
    $("note").readOnly = this.#moves > 0;
    document.body.ariaBusy = String(this.#moves > 0);
  }

  #step(by) {
    this.#move(() => this.#list.cases[this.#index + by] && this.#open(this.#index + by));
  }

  #label(choice) {
    if (this.#moves) return;
    this.#move(async () => {
      const { verdict, label } = this.#current;
      await this.#save(choice);
      this.#undoable.push({ index: this.#index, verdict, label });
      $("undo").disabled = false;
      const next = this.#list.nextOpen(this.#index);
      const saved = `Case ${this.#index + 1} saved: ${describe(choice)}.`;
      $("status").textContent = next < 0 ? `${saved} Every case is reviewed.` : saved;
      if (next >= 0) await this.#open(next);
    });
  }

  #undo() {
    this.#move(async () => {
      const before = this.#undoable.at(-1);
      if (!before) return;
      await this.#open(before.index);
      await this.#save(before);
      this.#undoable.pop();
      $("undo").disabled = !this.#undoable.length;
      $("status").textContent = `Undone. Case ${before.index + 1} is ${describe(before)} again.`;
    });
  }

  async #toggleBlind() {
    const blind = !this.#blind;
    this.#drawModel(await this.#fetchCase(this.#index, blind));
    this.#blind = blind;
    localStorage.setItem("blind", blind);
  }

  async #save({ verdict, label }) {
    const note = this.#noteChanged ? $("note").value : null;
    const change = { verdict, label, note };
    const state = await postJson(`cases/${this.#current.id}`, change).catch((error) => {
      throw new Error(`Not saved. ${error.message}`);
    });
    if (note === null) $("note").value = state.note; // another tab may have written one
    this.#drawReview(state);
  }

  async #saveNote() {
    if (this.#noteChanged) await this.#save({});
  }

  #fetchCase(index, blind) {
    return getJson(`cases/${this.#list.cases[index].id}?disclose=${!blind}`);
  }

  #fetchImage(index) {
    return getBlob(`cases/${this.#list.cases[index].id}/image`).catch((error) => error);
  }

  async #open(index) {
    await this.#saveNote();
    const early = this.#ahead.index === index && (await this.#ahead.image);
    const [state, image] = await Promise.all([
      this.#fetchCase(index, this.#blind),
      early instanceof Blob ? early : this.#fetchImage(index),
    ]);
    this.#index = index;
    this.#list.select(index);
    $("title").textContent = `Case ${index + 1} of ${this.#list.cases.length}`;
    $("note").value = state.note;
    this.#drawReview(state);
    this.#drawModel(state);
    if (image instanceof Blob) await showImage(image).catch((error) => showMessage(error.message));
    else showMessage(image.message);

    // Only the image is fetched early. Fetching a prediction counts as seeing it.
    const next = this.#list.nextOpen(index);
    if (next >= 0 && next !== index) this.#ahead = { index: next, image: this.#fetchImage(next) };
  }

  #drawReview(state) {
    this.#list.update(this.#index, state);
    for (const { button, verdict, label } of this.#choices) {
      button.ariaPressed = String(verdict === state.verdict && label === state.label);
    }
    showHistory(state.history);
  }

  #drawModel({ row, disclosed }) {
    $("blind").ariaChecked = String(!row);
    $("name").textContent = row ? row.path.split(/[\\/]/).slice(-2).join("/") : "Name hidden";
    $("name").title = row?.path ?? "";
    if (row) showCard(row, this.#classes);
    else showWithheld(disclosed);
  }
}
