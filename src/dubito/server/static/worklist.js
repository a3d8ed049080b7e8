// The reader's progress: the list of cases, a case's history, and the export.

import { getBlob } from "./api.js";
import { $, element, showError } from "./dom.js";

const WHEN = new Intl.DateTimeFormat(undefined, { dateStyle: "medium", timeStyle: "short" });

export const describe = ({ verdict, label }) =>
  ({ labelled: label, unsure: "cannot tell", open: "open" })[verdict];

export class Worklist {
  #buttons;

  constructor(reading, onChoose) {
    this.cases = reading.cases;
    this.#buttons = this.cases.map((_, index) => {
      const button = element("button");
      button.tabIndex = -1; // the arrow keys walk the list
      button.onclick = () => onChoose(index);
      $("worklist").append(element("li", "", button));
      return button;
    });
    this.cases.forEach((_, index) => this.#drawCase(index));
    this.#drawProgress();
    $("bias").textContent = reading.bias_warning;
    $("export").hidden = reading.blind;
    $("export").onclick = () => $("export-dialog").showModal();
    $("download").onclick = () => download().catch(showError);
  }

  /** The first open case after `index`, going round to the start; -1 if none is left. */
  nextOpen(index) {
    const isOpen = (each) => each.verdict === "open";
    const later = this.cases.findIndex((each, at) => at > index && isOpen(each));
    return later >= 0 ? later : this.cases.findIndex(isOpen);
  }

  update(index, { verdict, label, note }) {
    Object.assign(this.cases[index], { verdict, label, note });
    this.#drawCase(index);
    this.#drawProgress();
  }

  select(index) {
    $("worklist").querySelector("[aria-current]")?.removeAttribute("aria-current");
    this.#buttons[index].setAttribute("aria-current", "true");
    this.#buttons[index].parentElement.scrollIntoView({ block: "nearest" });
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
    const [labelled, unsure, total] = [count("labelled"), count("unsure"), this.cases.length];
    Object.assign($("progress"), { max: total, value: labelled + unsure });
    $("count").textContent = `${labelled + unsure} of ${total} reviewed`;
    $("export-summary").textContent =
      `Labelled: ${labelled}. Left out of the table: ${unsure} marked “cannot tell” ` +
      `and ${count("open")} still open.`;
  }
}

export function showHistory(history) {
  const entries = history.map((review, index) =>
    element(
      "li",
      "",
      element("span", "", describe(review), element("span", "quiet", review.blind && " · blind")),
      element("time", "quiet", WHEN.format(new Date(review.time))),
      review.note !== (history[index - 1]?.note ?? "") && element("p", "quiet", review.note),
    ),
  );
  $("history").replaceChildren(...entries.reverse());
  $("past").hidden = !entries.length;
}

async function download() {
  const href = URL.createObjectURL(await getBlob("labels.csv"));
  Object.assign(element("a"), { href, download: "reviewed-labels.csv" }).click();
}
