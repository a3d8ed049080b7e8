// Keeping the monitor's tables fresh. The server has escaped all text in them.

import { getText } from "./api.js";
import { $, showError } from "./dom.js";

const REFRESH = 60_000; // milliseconds

async function refresh() {
  $("tables").innerHTML = await getText("monitor");
  showError(null);
}

if (!$("tables").children.length) refresh().catch(showError);
setInterval(() => document.hidden || refresh().catch(showError), REFRESH);
