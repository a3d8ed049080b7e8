// What the model made of a case, from its prediction row.

import { $, element } from "./dom.js";

const MEASURES = {
  entropy: "Total uncertainty (entropy)",
  mutual_information: "From the model (epistemic)",
  aleatoric: "From the image (aleatoric)",
  tiles: "Tiles",
  tiles_used: "Tiles used",
};

// Rounding must not claim a certainty that the model lacks.
function percent(share) {
  if (share > 0.999) return "> 99.9%";
  return share < 0.001 ? "< 0.1%" : `${(share * 100).toFixed(1)}%`;
}

function banner(kind, heading, text) {
  return element("div", `decision ${kind}`, element("strong", "", heading), element("p", "", text));
}

function decision(row) {
  if (row.decision === "accept") {
    return banner("accept", `Accepted: ${row.prediction}`, "Within the certified rule");
  }
  const [cause, ...detail] = (row.reason ?? "").split(": ");
  return banner("refer", cause ? `Referred: ${cause}` : "Referred", detail.join(": "));
}

function mark(property, share) {
  const made = element("div");
  made.style[property] = `${share * 100}%`;
  return made;
}

function probability(row, name, members) {
  const share = row[`p_${name}`];
  return element(
    "div",
    name === row.prediction ? "probability predicted" : "probability",
    element("span", "", name),
    element("span", "", percent(share)),
    element("div", "bar", mark("width", share)),
    members?.length > 1 && element("div", "spread", ...members.map((p) => mark("left", p))),
  );
}

function measures(row) {
  const facts = Object.entries(MEASURES)
    .filter(([column]) => row[column] != null)
    .map(([column, name]) => [name, row[column].toFixed(column.startsWith("tiles") ? 0 : 3)]);
  // A set of one only repeats the prediction, yet would seem to rule the other classes out.
  const set = row.prediction_set?.split("|") ?? [];
  if (set.length > 1) facts.unshift(["Prediction set", set.join(", ")]);
  const cells = facts.flatMap(([name, value]) => [element("dt", "", name), element("dd", "", value)]);
  return element("dl", "measures", ...cells);
}

function fill(...parts) {
  $("card").replaceChildren(element("h3", "", "The model"), ...parts.filter(Boolean));
}

export function showCard(row, classes) {
  const scored = row.confidence === null ? [] : [...classes];
  // A few classes keep their places. Among many, the likeliest must not need scrolling to.
  if (scored.length > 4) scored.sort((a, b) => row[`p_${b}`] - row[`p_${a}`]);
  const hasSpread = scored.length > 0 && row.members?.[0].length > 1;
  const unfamiliar = row.reason?.startsWith("unfamiliar");
  fill(
    decision(row),
    unfamiliar && element("small", "quiet", "On such an image these probabilities can mislead."),
    ...scored.map((name) => probability(row, name, row.members?.[classes.indexOf(name)])),
    hasSpread && element("small", "quiet", "Each tick is one member of the ensemble."),
    measures(row),
  );
}

export function showWithheld(disclosedBefore) {
  fill(
    disclosedBefore
      ? banner("refer", "Hidden, but shown before", "A new label here will not count as blind.")
      : banner("withheld", "Blind read", "The prediction and the file name stay on the server."),
  );
}
