// Saving a change. The page's last word on saving is always about the last attempt.

import { postJson } from "./api.js";
import { showError, showStatus } from "./dom.js";

/** Resolves to the case's new state. After a conflict, the error has the other tab's `state`. */
export async function save(id, change, adviceOnConflict) {
  showStatus("");
  try {
    const state = await postJson(`cases/${id}`, change);
    showError(null);
    return state;
  } catch (error) {
    const advice = error.state ? adviceOnConflict(error.state) : "";
    error.message = `Not saved. ${error.message} ${advice}`;
    throw error;
  }
}
