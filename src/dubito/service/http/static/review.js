// Working through the cases. A label only ever goes to a case whose pictures the reader has had
// time to see, and the page moves on only once the server has stored it.

import { getBlob, getJson, postJson } from "./api.js";
import { showCard, showChoice, showWithheld } from "./card.js";
import { $, showError, showStatus } from "./dom.js";
import { Labels } from "./labels.js";
import { Note } from "./note.js";
import { MissingPane, Pane } from "./pane.js";
import { save } from "./saving.js";
import { showMessage, showPanes } from "./viewer.js";
import { Worklist, describe, showHistory } from "./worklist.js";

const GLANCE = 500; // milliseconds; the second half of a double click comes sooner
const AFTERTHOUGHT = 3000; // a note that begins so soon is meant for the case just labelled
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
  #setup;
  #list;
  #labels;
  #note;
  #blind; // null until the reader has chosen
  #index; // one past the last case is the end
  #id; // of the case on screen
  #pictures = {}; // and their version
  #state; // of that case, as the reader last saw its labels
  #verdicts = []; // those that the screen gives grounds for
  #shownAt = 0;
  #justLabelled = null; // the index of the case that a new note would be for
  #forgetting;
  #saves = 0; // of single findings, that have not ended yet
  #lost = new Map(); // by case, the findings for which a choice was made and not saved
  #resumeAfterNote = false;
  #undoable = [];
  #ahead = {};
  #work = Promise.resolve();
  #moves = 0; // changes of case that have not reached the screen yet
  #settling;

  constructor(setup) {
    const { classes, reading } = (this.#setup = setup);
    this.#list = new Worklist(reading, {
      onChoose: (index) => this.#move(() => this.#open(index)),
      onRefresh: () => this.#openArrival(),
    });
    this.#labels = new Labels(classes, {
      onChoose: (choice) => this.#label(choice),
      onRefuse: (choice) => this.#queue(() => this.#refuse(choice)),
    });
    this.#note = new Note({
      onLeave: () => this.#queue(() => this.#saveNote()),
      onFinish: () => this.#resumeAfterNote && this.#move(() => this.#resume()),
    });
    const last = reading.cases.findIndex((each) => each.id === reading.last);
    this.#index = this.#list.nextOpen(last - 1);
    this.#blind = reading.blind || reading.chosen_blind;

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
    $("blind").ariaChecked = String(this.#blind === true);
    $("blind").onclick = () => this.#move(() => this.#chooseBlind(!this.#blind));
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
    this.#noteFor(null);
    this.#resumeAfterNote = false;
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
    if (this.#id) this.#forgetting = setTimeout(() => this.#noteFor(null), AFTERTHOUGHT - GLANCE);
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
    if (choice.finding) {
      this.#noteFor(null);
      this.#saves += 1;
      return this.#queue(() => this.#saveFinding(choice).finally(() => (this.#saves -= 1)));
    }
    this.#move(async () => {
      const lost = [...this.#lostHere].join(", ");
      if (lost) throw new Error(`Your choice for ${lost} was not saved. Choose it again first.`);
      await this.#saveLabel(choice);
      await this.#openNext();
    });
    this.#noteFor(this.#index);
  }

  get #lostHere() {
    if (!this.#lost.has(this.#id)) this.#lost.set(this.#id, new Set());
    return this.#lost.get(this.#id);
  }

  /** “The rest are absent” must not answer for a finding whose key was pressed in vain. */
  #refuse({ finding, verdict }) {
    if (!finding || !this.#verdicts.includes(verdict)) return;
    this.#lostHere.add(finding);
    throw new Error(`${finding} was not saved: the case had only just appeared. Choose it again.`);
  }

  async #saveFinding(choice) {
    this.#lostHere.add(choice.finding);
    await this.#saveLabel(choice);
    this.#lostHere.delete(choice.finding);
  }

  #noteFor(index) {
    clearTimeout(this.#forgetting);
    this.#justLabelled = index;
    this.#note.announce(index === null ? null : index + 1);
  }

  /** With no case on screen the box must still open, or the letters would act as keys. */
  #returnForNote() {
    const last = this.#undoable.at(-1)?.index ?? this.#list.cases.length - 1;
    const index = this.#justLabelled ?? (this.#note.id === null ? last : -1);
    const listed = this.#list.cases[index];
    if (!listed) return;
    this.#move(async () => {
      if (this.#id !== listed.id) await this.#open(index);
      this.#resumeAfterNote &&= this.#list.cases[index].verdict !== "open";
    });
    this.#resumeAfterNote = true; // at once, since a short note can end before the label is saved
    // This needs no request, so that no letter is lost while the case comes back.
    if (this.#note.id !== listed.id) this.#note.show(listed.id, listed);
  }

  async #resume() {
    if (this.#list.cases[this.#index]?.verdict !== "open") await this.#openNext();
  }

  async #saveLabel({ finding, verdict, label }) {
    const [{ revision, answers }, version] = [this.#state, this.#pictures.version];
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

  /** On the case that is on screen it needs no pause, so the next key counts. */
  #undo() {
    const isHere = () => this.#id && this.#undoable.at(-1)?.index === this.#index;
    if (!this.#moves && (this.#saves || isHere())) {
      return this.#queue(() => isHere() && this.#undoLast());
    }
    this.#move(async () => {
      const last = this.#undoable.at(-1);
      if (last && (await this.#open(last.index))) await this.#undoLast();
    });
  }

  async #undoLast() {
    const { index, undo } = this.#undoable.at(-1);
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

  async #chooseBlind(blind) {
    await postJson("blind", blind);
    this.#blind = blind;
    $("blind").ariaChecked = String(blind);
    if (this.#id) this.#drawModel(await this.#fetch(this.#id));
  }

  #fetch(id) {
    return getJson(`cases/${id}?disclose=${this.#blind === false}`);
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
    const state = id && (await this.#fetch(id));
    const pictures = id && (await this.#picturesOf(id, state.version));
    const agreement = id || this.#blind !== false ? "" : (await getJson("agreement")).text;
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
      frames
        ? Pane.load(frames, (frame) => getBlob(`cases/${id}/image?part=${part}&frame=${frame}`))
        : new MissingPane();
    try {
      const { version, parts } = await getJson(`cases/${id}/frames`);
      return { version, parts, panes: await Promise.all(parts.map(paneOf)) };
    } catch (error) {
      return { error };
    }
  }

  #drawCase(state, pictures) {
    const { parts, panes, error } = (this.#pictures = pictures);
    $("title").textContent = `Case ${this.#index + 1} of ${this.#list.cases.length}`;
    this.#drawReview(state);
    this.#drawModel(state);
    if (panes) {
      showPanes(panes);
      this.#verdicts = parts.every((part) => part.frames) ? ["labelled", "unsure"] : ["unsure"];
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

  #drawModel({ name, files, rows, disclosed }) {
    const { parts = [], panes } = this.#pictures;
    parts.forEach(({ caption, file }, at) => {
      const words = parts.length > 1 ? [`Part ${at + 1}`, caption, files?.[file]] : [caption];
      panes[at].caption = words.filter(Boolean).join(" · ");
    });
    $("name").textContent = name?.split(/[\\/]/).slice(-2).join("/") ?? "Name hidden";
    $("name").title = name ?? "";
    if (rows) showCard(rows, this.#setup);
    else if (this.#blind === null) showChoice((blind) => this.#move(() => this.#chooseBlind(blind)));
    else showWithheld(name ? "audit" : disclosed ? "shown" : "blind");
  }
}
