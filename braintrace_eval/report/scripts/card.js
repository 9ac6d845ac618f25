// This module draws the text of the item under review.
import { make } from "./dom.js";
import { changeView } from "./viewer.js";

const SOURCES = {
  mask: "Measured in the lesion mask",
  segmentation: "Measured in the segmentation",
  "series name": "From the scan's name and header",
};

function proposedAnswer({ options, answer }) {
  if (!options.length) {
    return make("p", { className: "answer" }, make("b", {}, "Proposed answer: "), answer);
  }
  const option = (text) =>
    text === answer
      ? make(
          "li",
          { className: "answer" },
          make("b", {}, text),
          make("small", {}, " proposed answer"),
        )
      : make("li", {}, text);
  return make("ol", { className: "options" }, options.map(option));
}

function stepHeading(part, position) {
  const show = (study) =>
    make("button", { type: "button", onclick: () => changeView({ study }) }, `TP${study}`);
  const title = `Step ${position + 1}: ${part.step} `;
  return make(
    "h3",
    {},
    title,
    part.studies.map((study) => [show(study), " "]),
  );
}

function partOfCard(part, position) {
  const step = part.step ? `Step ${position + 1}, ` : "";
  return make(
    "div",
    { className: "part" },
    part.step && stepHeading(part, position),
    make("p", { className: "question" }, part.question),
    proposedAnswer(part),
    part.quotes.map(([label, text]) =>
      make("blockquote", {}, make("b", {}, `${step}${label}: `), text),
    ),
  );
}

export function cardOf(item) {
  const source = SOURCES[item.source] ?? `From the ${item.source}`;
  const unchecked =
    "Unchecked: the finding's location is not known, so it may lie outside the slices shown.";
  return [
    make("h2", {}, `${item.kind}${item.is3d ? ", on a stack of slices" : ""}`),
    make("p", { className: "muted" }, `Patient ${item.patient}. ${source}. `, item.id),
    ...(item.isChecked ? [] : [make("p", { className: "notice" }, unchecked)]),
    ...item.parts.map(partOfCard),
    ...item.fits.map((fit) => make("p", { className: "fit" }, make("small", {}, fit))),
  ];
}
