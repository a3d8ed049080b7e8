// Trying one image: drop it anywhere on the page, and see its case card.

import { postFile } from "./api.js";
import { showCard } from "./card.js";
import { $, showError } from "./dom.js";
import { showImage, showMessage } from "./viewer.js";

const INVITATION = "Drop an image or a DICOM file here";

export class Upload {
  keys = {};
  #setup;
  #pending = null;

  constructor(setup) {
    this.#setup = setup;
    $("limit").textContent = `Up to ${setup.max_upload_mb} MB. The server keeps no copy.`;
    $("choose").onclick = () => $("file").click();
    $("file").onchange = () => {
      this.predict($("file").files[0]);
      $("file").value = "";
    };
  }

  enter() {
    $("title").textContent = "Try an image";
    $("name").textContent = `This model tells apart: ${this.#setup.classes.join(", ")}.`;
    $("card").replaceChildren();
    showMessage(INVITATION);
  }

  leave() {
    this.#pending = null;
  }

  async predict(file) {
    this.#pending = file;
    this.enter();
    showError(null);
    showMessage(`Reading ${file.name}…`);
    try {
      const limit = this.#setup.max_upload_mb;
      if (file.size > limit * 1e6) throw new Error(`${file.name} is over the ${limit} MB limit.`);
      const row = await postFile("upload", file);
      if (this.#pending !== file) return;
      $("title").textContent = "Case card";
      $("name").textContent = file.name;
      showCard(row, this.#setup.classes);
      await showImage(new Blob([decodeBase64(row.image)], { type: "image/png" }));
    } catch (error) {
      if (this.#pending !== file) return;
      showMessage(INVITATION);
      showError(error);
    }
  }
}

function decodeBase64(text) {
  const binary = atob(text);
  return new Uint8Array(binary.length).map((_, index) => binary.charCodeAt(index));
}
