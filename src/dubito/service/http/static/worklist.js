// The reader's progress: the list of cases, a case's history, and the export.

import { getBlob, getJson } from "./api.js";
import { $, element, showError } from "./dom.js";

const WHEN = new Intl.DateTimeFormat(undefined, { dateStyle: "medium", timeStyle: "short" });
const REFRESH = 3000; // milliseconds

export const describe = ({ verdict, label }) =>
  ({ labelled: label, unsure: "cannot tell", open: "open" })[verdict];

export class Worklist {
  cases = [];
  #buttons = [];
  #places = new Map(); // by id
  #revision;
  #arrived;
  #isLive;
  #onChoose;

  constructor(reading, { onChoose, onRefresh }) {
    [this.#revision, this.#arrived, this.#isLive] = [reading.revision, reading.arrived, reading.live];
    this.#onChoose = onChoose;
    for (const each of reading.cases) this.#put(each.id, each);
    this.#drawProgress();
    $("reader").textContent = reading.reader && `Reader: ${reading.reader}`;
    $("bias").textContent = reading.bias_warning;
    $("end-blind").hidden = !reading.blind;
    for (const button of [$("export"), $("end-export")]) {
      button.hidden = reading.blind;
      button.onclick = () => $("export-dialog").showModal();
    }
    $("download").onclick = () => download().catch(showError);
    this.#watch(onRefresh);
  }

  /** The first open case after `index`, going round to the start. With none, one past the last. */
  nextOpen(index) {
    const isOpen = (each) => each.verdict === "open";
    const later = this.cases.findIndex((each, at) => at > index && isOpen(each));
    const found = later >= 0 ? later : this.cases.findIndex(isOpen);
    return found >= 0 ? found : this.cases.length;
  }

  /** Returns the case's index. */
  update(id, state) {
    const index = this.#put(id, state);
    this.#drawProgress();
    return index;
  }

  /** Takes in what other tabs have saved, and the cases that have arrived. */
  async refresh() {
    const query = `since=${this.#revision}&arrived=${this.#arrived}`;
    const { revision, arrived, cases } = await getJson(`changes?${query}`);
    if (revision < this.#revision) return;
    [this.#revision, this.#arrived] = [revision, arrived];
    for (const [id, state] of Object.entries(cases)) this.#put(id, state);
    this.#drawProgress();
  }

  select(index) {
    $("worklist").querySelector("[aria-current]")?.removeAttribute("aria-current");
    this.#buttons[index]?.setAttribute("aria-current", "true");
    this.#buttons[index]?.parentElement.scrollIntoView({ block: "nearest", inline: "center" });
  }

  async #watch(onRefresh) {
    for (;;) {
      await new Promise((resolve) => setTimeout(resolve, REFRESH));
      // A failure can wait: the reader's next action will meet it, and say so.
      if (!document.hidden) await this.refresh().then(onRefresh, () => {});
    }
  }

  /** A new case joins the end. Returns its index. */
  #put(id, { verdict, label, note, revision }) {
    if (!this.#places.has(id)) {
      const [index, button] = [this.cases.length, element("button")];
      button.tabIndex = -1; // the arrow keys walk the list
      button.onclick = () => this.#onChoose(index);
      $("worklist").append(element("li", "", button));
      this.#buttons.push(button);
      this.#places.set(id, index);
    }
    const index = this.#places.get(id);
    this.cases[index] = { id, verdict, label, note, revision };
    this.#drawCase(index);
    return index;
  }

  #drawCase(index) {
    const each = this.cases[index];
    this.#buttons[index].replaceChildren(
      element("span", "number", `${index + 1}`),
      element("span", `verdict ${each.verdict}`, describe(each)),
      element("span", "quiet", each.note && "✎"),
    );
  }

  #drawProgress() {
    const count = (verdict) => this.cases.filter((each) => each.verdict === verdict).length;
    const [labelled, unsure, open] = ["labelled", "unsure", "open"].map(count);
    Object.assign($("progress"), { max: this.cases.length || 1, value: labelled + unsure });
    $("count").textContent = `${labelled + unsure} of ${this.cases.length} reviewed`;
    const done = this.#isLive ? "Waiting for new cases" : "Every case is reviewed";
    $("end-title").textContent = open ? "Some cases are open again" : done;
    $("end-summary").textContent = $("export-summary").textContent =
      `Labelled: ${labelled}. Cannot tell: ${unsure}. Still open: ${open}.`;
  }
}

export function showHistory(history) {
  const entries = history.flatMap((review, index) => {
    const before = history.slice(0, index);
    const last = before.findLast((earlier) => earlier.finding === review.finding);
    const isNewAnswer = describe(review) !== describe(last ?? { verdict: "open" });
    const isNewNote = review.note !== (before.at(-1)?.note ?? "");
    if (!isNewAnswer && !isNewNote) return [];
    const answer = [review.finding, describe(review)].filter(Boolean).join(": ");
    const blind = isNewAnswer && review.blind && review.verdict !== "open";
    return element(
      "li",
      "",
      element("span", "", isNewAnswer ? answer : "note", element("span", "quiet", blind && " · blind")),
      element("time", "quiet", WHEN.format(new Date(review.time))),
      isNewNote && element("p", "quiet", review.note),
    );
  });
  $("history").replaceChildren(...entries.reverse());
  $("past").hidden = !entries.length;
}

async function download() {
  const href = URL.createObjectURL(await getBlob("labels.csv"));
  Object.assign(element("a"), { href, download: "reviewed-labels.csv" }).click();
}
