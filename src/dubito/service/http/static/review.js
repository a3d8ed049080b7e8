// Working through the cases. A label only ever goes to a case whose pictures the reader has had
// time to see, and the page moves on only once the server has stored it.

import { getBlob, getJson } from "./api.js";
import { showCard, showWithheld } from "./card.js";
import { $, showError, showStatus } from "./dom.js";
import { Labels } from "./labels.js";
import { Note } from "./note.js";
import { Pane } from "./pane.js";
import { save } from "./saving.js";
import { showMessage, showPanes } from "./viewer.js";
import { Worklist, describe, showHistory } from "./worklist.js";

const GLANCE = 500; // milliseconds; the second half of a double click comes sooner
const SLOW = 2000;
const CHANGED = 412; // the status when a case's images are no longer those on screen

export class Review {
  #keys = {
    arrowleft: () => this.#step(-1),
    arrowright: () => this.#step(1),
    u: () => this.#undo(),
    n: () => {
      this.#returnForNote();
      $("note").focus();
    },
    b: () => $("blind").click(),
  };
  #classes;
  #list;
  #labels;
  #note;
  #blind;
  #index; // one past the last case is the end
  #id; // of the case on screen
  #version; // of its pictures
  #state; // of that case, as the reader last saw its labels
  #verdicts = []; // those that the screen gives grounds for
  #shownAt = 0;
  #justLabelled = null; // a note that begins within a glance is meant for this case
  #resumeAfterNote = false;
  #undoable = [];
  #ahead = {};
  #work = Promise.resolve();
  #moves = 0; // changes of case that have not reached the screen yet
  #settling;

  constructor({ classes, reading }) {
    this.#classes = classes;
    this.#list = new Worklist(reading, {
      onChoose: (index) => this.#move(() => this.#open(index)),
      onRefresh: () => this.#openArrival(),
    });
    this.#labels = new Labels(classes, (choice) => this.#label(choice));
    this.#note = new Note({
      onLeave: () => this.#queue(() => this.#saveNote()),
      onFinish: () => this.#resumeAfterNote && this.#move(() => this.#openNext()),
    });
    const last = reading.cases.findIndex((each) => each.id === reading.last);
    this.#index = this.#list.nextOpen(last - 1);
    this.#blind = reading.blind || localStorage.getItem("blind") === "true";

    let undoneAt = -GLANCE;
    $("undo").onclick = ({ timeStamp }) => {
      if (timeStamp - undoneAt > GLANCE) this.#undo();
      undoneAt = timeStamp;
    };
    $("previous").onclick = this.#keys.arrowleft;
    $("next").onclick = this.#keys.arrowright;
    $("retry").onclick = () => this.#step(0);
    $("note").onpointerdown = () => this.#returnForNote();
    $("blind").disabled = reading.blind;
    $("blind").ariaChecked = String(this.#blind);
    $("blind").onclick = () => this.#move(() => this.#toggleBlind());
  }

  get keys() {
    return { ...this.#labels.keys, ...this.#keys };
  }

  enter() {
    this.#verdicts = [];
    this.#drawNoCase("Review");
    showMessage("No case is on screen.");
    return this.#step(0);
  }

  async leave() {
    await this.#work;
    showStatus("");
    $("end").hidden = true;
  }

  #queue(task) {
    this.#work = this.#work.then(async () => {
      const slow = setTimeout(() => ($("waiting").hidden = false), SLOW);
      await Promise.resolve().then(task).catch(showError);
      clearTimeout(slow);
      $("waiting").hidden = true;
    });
    return this.#work;
  }

  /** A task that may change the case. No label is taken until a glance after it has ended. */
  async #move(task) {
    $("note").blur(); // a tap on a button does not always take the focus
    [this.#justLabelled, this.#resumeAfterNote] = [null, false];
    showError(null);
    clearTimeout(this.#settling);
    this.#moves += 1;
    this.#labels.allow([]);
    document.body.ariaBusy = "true";
    document.body.classList.add("moving");
    await this.#queue(task);
    if (--this.#moves) return;
    document.body.classList.remove("moving");
    this.#settling = setTimeout(() => this.#settle(), this.#shownAt + GLANCE - performance.now());
  }

  #settle() {
    this.#justLabelled = null;
    this.#labels.allow(this.#verdicts);
    document.body.ariaBusy = "false";
  }

  #step(by) {
    return this.#move(() => {
      const index = Math.max(this.#index + by, 0);
      return this.#list.cases[index] ? this.#open(index) : this.#openNext();
    });
  }

  #label(choice) {
    if (choice.finding) return this.#queue(() => this.#saveLabel(choice));
    this.#move(async () => {
      await this.#saveLabel(choice);
      await this.#openNext();
    });
    this.#justLabelled = this.#index;
  }

  #returnForNote() {
    const index = this.#justLabelled;
    if (index === null) return;
    this.#move(async () => {
      if (this.#index !== index) await this.#open(index);
      this.#resumeAfterNote = this.#list.cases[index].verdict !== "open";
    });
    this.#note.returnTo(this.#list.cases[index].id);
  }

  async #saveLabel({ finding, verdict, label }) {
    const [{ revision, answers }, version] = [this.#state, this.#version];
    const rest = answers.filter((answer) => !answer.finding || answer.verdict === "open");
    const findings = finding ? [finding] : rest.map((answer) => answer.finding);
    const advice = (state) => `It is now: ${describe(state)}. Choose again to replace that.`;
    const state = await this.#saveAnswers({ findings, verdict, label, revision, version }, advice);
    if (state.undo) {
      this.#undoable.push({ index: this.#index, undo: state.undo });
      $("undo").disabled = false;
    }
    const saved = finding ? `${finding} ${describe({ verdict, label })}` : describe(state);
    showStatus(`Case ${this.#index + 1} saved: ${saved}.`);
  }

  #undo() {
    this.#move(async () => {
      if (!this.#undoable.length) return;
      const { index, undo } = this.#undoable.at(-1);
      if (!(await this.#open(index))) return;
      const forget = () => {
        this.#undoable.pop();
        $("undo").disabled = !this.#undoable.length;
      };
      const state = await this.#saveAnswers(undo, (theirs) => {
        forget();
        return `Undo would erase that, so it stays: ${describe(theirs)}.`;
      });
      forget();
      showStatus(`Undone. Case ${index + 1} is now: ${describe(state)}.`);
    });
  }

  async #saveAnswers(change, adviceOnConflict) {
    try {
      this.#drawReview(await save(this.#id, change, adviceOnConflict));
      return this.#state;
    } catch (error) {
      if (error.state) {
        this.#drawReview(error.state);
        this.#shownAt = performance.now(); // or a double click would overrule the warning
      } else if (error.status === CHANGED) await this.#open(this.#index);
      throw error;
    }
  }

  async #saveNote() {
    if (!this.#note.unsaved || document.activeElement === $("note")) return;
    const state = await this.#note.save();
    const index = this.#list.update(this.#note.id, state);
    if (index === this.#index) showHistory(state.history);
    showStatus(`The note on case ${index + 1} is saved.`);
  }

  async #toggleBlind() {
    const blind = !this.#blind;
    if (this.#id) this.#drawModel(await getJson(`cases/${this.#id}?disclose=${!blind}`));
    this.#blind = blind;
    $("blind").ariaChecked = String(blind);
    localStorage.setItem("blind", blind);
  }

  #openArrival() {
    const isWaiting = !$("end").hidden && !this.#moves && !this.#note.inUse;
    if (isWaiting && this.#list.cases[this.#list.nextOpen(-1)]) this.#move(() => this.#openNext());
  }

  async #openNext() {
    await this.#list.refresh();
    await this.#open(this.#list.nextOpen(this.#id ? this.#index : -1));
  }

  /** Changes the whole screen at once, unless the reader has begun a note on the case before. */
  async #open(index) {
    await this.#saveNote();
    const id = this.#list.cases[index]?.id;
    const isHeld = () => this.#note.id !== id && this.#note.inUse;
    if (isHeld()) return false;
    const state = id && (await getJson(`cases/${id}?disclose=${!this.#blind}`));
    const pictures = id && (await this.#picturesOf(id, state.version));
    const agreement = id || this.#blind ? "" : (await getJson("agreement")).text;
    if (isHeld()) return false;
    [this.#index, this.#id, this.#shownAt, this.#verdicts] = [index, id, performance.now(), []];
    this.#list.select(index);
    this.#note.show(id, state);
    if (id) this.#drawCase(state, pictures);
    else this.#drawNoCase("End of the list");
    $("end-agreement").textContent = agreement;
    $("end").hidden = Boolean(id);

    // Only the pictures are fetched early. Fetching a prediction counts as seeing it.
    const next = this.#list.cases[this.#list.nextOpen(index)]?.id;
    if (next && next !== id) this.#ahead = { id: next, pictures: this.#picturesOf(next) };
    return true;
  }

  /** Resolves to a pane for each part with their `version`, or to the `error`. */
  async #picturesOf(id, version) {
    const early = this.#ahead.id === id && (await this.#ahead.pictures);
    if (early?.panes && early.version === version) return early;
    const paneOf = ({ frames }, part) =>
      Pane.load(frames, (frame) => getBlob(`cases/${id}/image?part=${part}&frame=${frame}`));
    try {
      const { version, parts } = await getJson(`cases/${id}/frames`);
      return { version, panes: await Promise.all(parts.map(paneOf)) };
    } catch (error) {
      return { error };
    }
  }

  #drawCase(state, { panes, version, error }) {
    this.#version = version;
    $("title").textContent = `Case ${this.#index + 1} of ${this.#list.cases.length}`;
    this.#drawReview(state);
    this.#drawModel(state);
    if (panes) {
      showPanes(panes);
      this.#verdicts = ["labelled", "unsure"];
    } else if (error.status === 422) {
      showMessage(`${error.message} It takes no label: skip it, or choose “Cannot tell”.`);
      this.#verdicts = ["unsure"];
    } else showMessage(`The image did not load, so it takes no label. ${error.message}`);
  }

  #drawNoCase(title) {
    $("title").textContent = title;
    for (const id of ["name", "card"]) $(id).replaceChildren();
    this.#labels.show([]);
    showHistory([]);
    showPanes([]);
  }

  #drawReview(state) {
    this.#state = state;
    this.#list.update(this.#id, state);
    this.#labels.show(state.answers);
    showHistory(state.history);
  }

  #drawModel({ name, rows, disclosed }) {
    $("name").textContent = name?.split(/[\\/]/).slice(-2).join("/") ?? "Name hidden";
    $("name").title = name ?? "";
    if (rows) showCard(rows, this.#classes);
    else showWithheld(name ? "audit" : disclosed ? "shown" : "blind");
  }
}
