// The label buttons and their keys: one button for each class, or three for each finding.

import { $, element } from "./dom.js";

const FREE_KEYS = "1234567890acdeghjklmopqrstvwyz";
const FINDING_KEYS = FREE_KEYS.replace("a", "");
const UNSURE = { verdict: "unsure", label: null };
const labelled = (label) => ({ verdict: "labelled", label });

/** Scores such as 0, 1+ and 2+ answer to their own digits, or 1 would mean 0. */
function keysFor(classes) {
  const digits = classes.map((name) => name.match(/^\D*(\d)\D*$/)?.[1]);
  const usable = digits.every(Boolean) && new Set(digits).size === classes.length;
  return usable ? digits : [...FREE_KEYS];
}

export class Labels {
  keys = {};
  #classes;
  #onChoose;
  #onRefuse;
  #findings;
  #choices = [];
  #allowed = [];

  /** A choice with a `finding` is for that one. Any other finishes the case. */
  constructor(classes, { onChoose, onRefuse }) {
    this.#classes = classes;
    [this.#onChoose, this.#onRefuse] = [onChoose, onRefuse];
  }

  show(answers) {
    const findings = answers.map((answer) => answer.finding);
    if (findings.length && String(findings) !== this.#findings) this.#build(findings);
    for (const { button, finding = "", verdict, label } of this.#choices) {
      const given = answers.find((answer) => answer.finding === finding);
      button.ariaPressed = String(verdict === given?.verdict && label === given.label);
    }
  }

  /** Only these verdicts can be chosen from now on. */
  allow(verdicts) {
    this.#allowed = verdicts;
    for (const { button, verdict } of this.#choices) {
      button.ariaDisabled = String(!verdicts.includes(verdict));
    }
  }

  #build(findings) {
    [this.#findings, this.#choices, this.keys] = [String(findings), [], {}];
    $("labels").className = findings[0] ? "findings" : this.#classes.length > 4 ? "many" : "";
    $("labels").replaceChildren(...(findings[0] ? this.#ofFindings(findings) : this.#ofClasses()));
    this.allow(this.#allowed);
  }

  #ofClasses() {
    const keys = keysFor(this.#classes);
    return [
      ...this.#classes.map((name, at) => this.#button(keys[at], name, labelled(name))),
      this.#button("x", "Cannot tell", UNSURE),
    ];
  }

  #ofFindings(findings) {
    const rows = findings.map((finding, at) => {
      const row = element(
        "div",
        "finding",
        element("span", "", finding),
        this.#button(FINDING_KEYS[at], "Yes", { finding, ...labelled("present") }),
        this.#button(null, "No", { finding, ...labelled("absent") }),
        this.#button(null, "?", { finding, ...UNSURE }),
      );
      row.lastChild.title = row.lastChild.ariaLabel = "Cannot tell";
      return Object.assign(row, { role: "group", ariaLabel: finding });
    });
    return [
      ...rows,
      this.#button("a", "The rest are absent", labelled("absent")),
      this.#button("x", "Cannot tell the rest", UNSURE),
    ];
  }

  #button(key, text, choice) {
    const button = element("button", "", key && element("kbd", "", key.toUpperCase()), text);
    button.onclick = () => {
      if (this.#allowed.includes(choice.verdict)) this.#onChoose(choice);
      else this.#onRefuse(choice);
    };
    if (key) this.keys[key] = button.onclick;
    this.#choices.push({ button, ...choice });
    return button;
  }
}
