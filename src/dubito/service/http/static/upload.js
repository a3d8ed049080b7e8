// Trying images: drop a few anywhere on the page, and see the case card of each.

import { postFiles } from "./api.js";
import { showCard } from "./card.js";
import { $, element, showError } from "./dom.js";
import { Pane } from "./pane.js";
import { showMessage, showPanes } from "./viewer.js";

const INVITATION = "Drop images or DICOM files here";
const MOST_FILES = 20;
const FOR_MANY = "For a folder or many files, use the command “dubito predict”.";

export class Upload {
  keys = {};
  #setup;
  #fields;
  #entries = [];
  #shown = null;

  constructor(setup) {
    this.#setup = setup;
    const limit = setup.gathers
      ? `Files that you drop together make one case, of up to ${setup.max_upload_mb} MB.`
      : `Up to ${MOST_FILES} files of ${setup.max_upload_mb} MB each.`;
    $("limit").textContent = `${limit} The server keeps no copy.`;
    this.#fields = setup.covariates.map((name) =>
      Object.assign(element("input", ""), { name, placeholder: "not known", autocomplete: "off" }),
    );
    $("covariates").replaceChildren(
      ...this.#fields.map((field) => element("label", "", element("span", "", field.name), field)),
    );
    for (const field of this.#fields) {
      field.onchange = () => this.predict(this.#entries.flatMap(({ files }) => files));
    }
    $("choose").onclick = () => $("file").click();
    $("file").onchange = () => {
      this.predict([...$("file").files]);
      $("file").value = "";
    };
  }

  enter() {
    this.#list([]);
    this.#invite();
  }

  leave() {
    this.#list([]);
  }

  async predict(files, hasFolder = false) {
    this.enter();
    if (hasFolder) return showError(new Error(`A folder cannot be dropped here. ${FOR_MANY}`));
    const cases = this.#setup.gathers && files.length ? [files] : files.map((file) => [file]);
    if (cases.length > MOST_FILES) {
      return showError(new Error(`That is more than ${MOST_FILES} files. ${FOR_MANY}`));
    }
    if (cases.length > 1 && this.#fields.length) {
      return showError(new Error("The values typed here belong to one case. Choose one file."));
    }
    const entries = cases.map((files) => ({
      files,
      name: files.map((file) => file.name).join(", "),
      outcome: element("span", "verdict open", "…"),
    }));
    this.#list(entries);
    if (entries.length) this.#show(entries[0]);
    for (const entry of entries) {
      await this.#answer(entry).catch((error) => (entry.error = error));
      if (this.#entries !== entries) return;
      entry.outcome.textContent = outcomeOf(entry);
      if (this.#shown === entry) this.#show(entry);
    }
  }

  async #answer(entry) {
    const [{ files, name }, limit] = [entry, this.#setup.max_upload_mb];
    const size = files.reduce((sum, file) => sum + file.size, 0);
    if (size > limit * 1e6) throw new Error(`${name} is over the ${limit} MB limit.`);
    const { image, ...row } = await postFiles("upload", files, this.#fields);
    entry.pane = await Pane.load(1, () => new Blob([decodeBase64(image)], { type: "image/png" }));
    entry.rows = row.findings ?? [row];
  }

  #list(entries) {
    [this.#entries, this.#shown] = [entries, null];
    for (const entry of entries) {
      entry.button = element("button", "", element("span", "verdict", entry.name), entry.outcome);
      entry.button.onclick = () => this.#show(entry);
    }
    $("uploads").replaceChildren(...entries.map(({ button }) => element("li", "", button)));
    $("uploads").hidden = entries.length < 2;
  }

  #invite() {
    $("title").textContent = "Try an image";
    const { findings, classes } = this.#setup;
    $("name").textContent = findings.length
      ? `This model looks for: ${findings.join(", ")}.`
      : `This model tells apart: ${classes.join(", ")}.`;
    $("card").replaceChildren();
    showMessage(INVITATION);
  }

  #show(entry) {
    this.#shown = entry;
    for (const { button } of this.#entries) button.ariaCurrent = String(button === entry.button);
    this.#invite();
    showError(entry.error);
    if (entry.rows) {
      $("title").textContent = "Case card";
      $("name").textContent = entry.name;
      showCard(entry.rows, this.#setup);
      showPanes([entry.pane]);
    } else if (!entry.error) showMessage(`Reading ${entry.name}…`);
  }
}

function outcomeOf({ rows }) {
  if (!rows) return "no answer";
  if (rows.some((row) => row.decision === "refer")) return "referred";
  return rows[0].finding ? "accepted" : rows[0].prediction;
}

function decodeBase64(text) {
  const binary = atob(text);
  return new Uint8Array(binary.length).map((_, index) => binary.charCodeAt(index));
}
