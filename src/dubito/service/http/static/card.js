// What the model made of a case, from its rows in a table.

import { $, element } from "./dom.js";

const MEASURES = {
  entropy: "Total uncertainty (entropy)",
  mutual_information: "From the model (epistemic)",
  aleatoric: "From the image (aleatoric)",
  parts: "Parts read",
  parts_total: "Parts in all",
  tiles: "Tiles",
  tiles_used: "Tiles used",
};
const WITHHELD = {
  blind: ["withheld", "Blind read", "The prediction and the file name stay on the server."],
  shown: ["refer", "Hidden, but shown before", "A new label here will not count as blind."],
  audit: [
    "withheld",
    "Hidden for the whole list",
    "Some of these cases check the model. Read every case in the same way.",
  ],
};

// Rounding must not claim a certainty that the model lacks.
function percent(share) {
  if (share > 0.999) return "> 99.9%";
  return share < 0.001 ? "< 0.1%" : `${(share * 100).toFixed(1)}%`;
}

function banner(kind, heading, text) {
  return element("div", `decision ${kind}`, element("strong", "", heading), element("p", "", text));
}

/** A table from the first release does not say which of the model's rules decided. */
function acceptance(heading, row, { ids_without_promises: ids }) {
  return (row.model ? ids.includes(row.model) : ids.length)
    ? banner("refer", heading, "This model has no guarantee, so it accepts doubtful cases too")
    : banner("accept", heading, "Within the certified rule");
}

function decision(row, setup) {
  if (row.decision === "accept") return acceptance(`Accepted: ${row.prediction}`, row, setup);
  const [cause, ...detail] = (row.reason ?? "").split(": ");
  return banner("refer", cause ? `Referred: ${cause}` : "Referred", detail.join(": "));
}

function mark(property, share) {
  const made = element("div");
  made.style[property] = `${share * 100}%`;
  return made;
}

function probability(name, share, predicted, members) {
  return element(
    "div",
    predicted ? "probability predicted" : "probability",
    element("span", "", name),
    element("span", "", percent(share)),
    element("div", "bar", mark("width", share)),
    members?.length > 1 && element("div", "spread", ...members.map((p) => mark("left", p))),
  );
}

function measures(row) {
  const facts = Object.entries(MEASURES)
    .filter(([column]) => row[column] != null)
    .map(([column, name]) => [name, row[column].toFixed(/^(tiles|parts)/.test(column) ? 0 : 3)]);
  // A set of one only repeats the prediction, yet would seem to rule the other classes out.
  const set = row.prediction_set?.split("|") ?? [];
  if (set.length > 1) facts.unshift(["Prediction set", set.join(", ")]);
  if (row.decided_by) facts.unshift(["Worst image", row.decided_by.split(/[\\/]/).at(-1)]);
  if (row.quality) facts.unshift(["Image quality", row.quality]);
  const cells = facts.flatMap(([name, value]) => [element("dt", "", name), element("dd", "", value)]);
  return element("dl", "measures", ...cells);
}

function fill(...parts) {
  $("card").replaceChildren(element("h3", "", "The model"), ...parts.filter(Boolean));
}

function ofClasses(row, setup) {
  const { classes } = setup;
  const scored = row.confidence === null ? [] : [...classes];
  // A few classes, such as grades, keep their places. Among many, the likeliest come first.
  if (scored.length > 6) scored.sort((a, b) => row[`p_${b}`] - row[`p_${a}`]);
  const hasSpread = scored.length > 0 && row.members?.[0].length > 1;
  const unfamiliar = row.reason?.startsWith("unfamiliar");
  const bar = (name) =>
    probability(name, row[`p_${name}`], name === row.prediction, row.members?.[classes.indexOf(name)]);
  return [
    decision(row, setup),
    unfamiliar && element("small", "quiet", "On such an image these probabilities can mislead."),
    ...scored.map(bar),
    hasSpread && element("small", "quiet", "Each tick is one member of the ensemble."),
    measures(row),
  ];
}

function ofFindings(rows, setup) {
  const referred = rows.filter((row) => row.decision === "refer");
  const causes = new Set(referred.map((row) => row.reason?.split(": ")[0]).filter(Boolean));
  const names = referred.map((row) => row.finding).join(", ");
  const scored = rows.filter((row) => row.confidence !== null);
  return [
    referred.length
      ? banner("refer", ["Referred", [...causes].join(", ")].filter(Boolean).join(": "), names)
      : acceptance("Accepted for every finding", rows[0], setup),
    ...scored.map((row) => probability(row.finding, row.p_present, row.prediction === "present")),
    scored.length && element("small", "quiet", "Each bar is the probability that it is present."),
  ];
}

function ofSuspectLabel({ finding, label, prediction, score }) {
  const heading = `${finding ? `${finding}: labelled` : "Labelled"} ${label}`;
  const evidence = score === null ? "" : ` Score against the label: ${score.toFixed(2)}.`;
  return banner("refer", heading, `A model trained on other cases says ${prediction}.${evidence}`);
}

/** A case has one row, or one for each finding. */
export function showCard(rows, setup) {
  if ("score" in rows[0]) fill(...rows.map(ofSuspectLabel));
  else fill(...(rows[0].finding ? ofFindings(rows, setup) : ofClasses(rows[0], setup)));
}

/** Nothing is shown until the reader has chosen, since it cannot be unseen. */
export function showChoice(onChoose) {
  const button = (text, blind) =>
    Object.assign(element("button", "", text), { onclick: () => onChoose(blind) });
  fill(
    banner("withheld", "Show the model's answers?", "A label is blind only if you never saw them."),
    element("div", "choice", button("Show them", false), button("Read blind", true)),
  );
}

export function showWithheld(why) {
  fill(banner(...WITHHELD[why]));
}
