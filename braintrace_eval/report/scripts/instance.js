// This module draws an opened item: its question, its images, each answer and each verdict.
import { settings } from "./data.js";
import { letterAt, make } from "./dom.js";
import { imagesSent } from "./images.js";
import { outcomeOf } from "./selection.js";
import { changeState, currentState } from "./state.js";

const OUTCOME_NAMES = {
  passed: "✓ Passed",
  failed: "✗ Failed",
  pending: "Pending",
  unjudged: "Not judged",
};

const titled = (title, ...content) => [make("h4", {}, title), content];
const prose = (text) => make("p", { className: "prose" }, text);

export const outcomeLabel = (outcome) =>
  make("span", { className: outcome ?? "muted" }, OUTCOME_NAMES[outcome] ?? "Not run");

/** Put the letter in front of an option's text. Any other text is returned unchanged. */
export const asOption = ({ options }, text) =>
  options.includes(text) ? `${letterAt(options.indexOf(text))}) ${text}` : text;

function check([holds, title, subject, evidence, issue]) {
  return make(
    "li",
    {},
    make("span", { className: holds ? "passed" : "failed" }, `${holds ? "✓" : "✗"} ${title}`),
    subject && ` ${subject}`,
    evidence && make("small", {}, `Judge's evidence: ${evidence}`),
    issue && make("small", {}, `Issue: ${issue}`),
  );
}

function reason(verdict) {
  const why = verdict?.reason && `. ${verdict.reason}`;
  return make("p", { className: "reason" }, outcomeLabel(verdict?.outcome), why);
}

function answer(part, run, isCompared) {
  const verdict = part.verdicts[run];
  const report = settings.reports[run][(verdict?.repeat ?? 1) - 1];
  const whose = verdict?.repeat ? `repeat ${verdict.repeat}'s` : "this run's";
  const address = `${report}#${new URLSearchParams({ open: part.id })}`;
  return make(
    "div",
    { className: "answer" },
    make("h4", {}, isCompared ? `Answer of ${settings.runs[run]}` : "Answer"),
    verdict?.choice && make("p", {}, "Chose ", make("b", {}, asOption(part, verdict.choice))),
    typeof verdict?.answer === "string" && make("pre", {}, verdict.answer || "(empty)"),
    isCompared && reason(verdict),
    verdict &&
      !verdict.reason &&
      make("p", { className: "muted" }, "The runs agree here. The answer is in this run's report."),
    verdict?.note && make("p", { className: "muted" }, verdict.note),
    verdict?.checks && make("ul", { className: "checks" }, verdict.checks.map(check)),
    verdict?.quality && make("p", { className: "muted" }, `Quality: ${verdict.quality} of 5.`),
    report && make("a", { href: address }, `Open it in ${whose} report, with the images`),
  );
}

function options(part, runs) {
  const option = (text, position) => {
    const choosers = runs.filter((run) => part.verdicts[run]?.choice === text);
    const by =
      runs.length > 1
        ? ` by run ${choosers.map((run) => "AB"[runs.indexOf(run)]).join(" and ")}`
        : "";
    const isRight = text === part.reference;
    return make(
      "li",
      { className: isRight ? "right" : "" },
      `${letterAt(position)}) ${text}`,
      isRight && make("small", { className: "passed" }, " ✓ reference"),
      choosers.length && make("span", { className: "flag" }, `chosen${by}`),
    );
  };
  return make("ul", { className: "options" }, part.options.map(option));
}

function expected(part) {
  const reference = asOption(part, part.reference) ?? "Omitted, because it can repeat a report.";
  return make(
    "div",
    {},
    titled("Reference", prose(reference)),
    part.quote && titled("Evidence for the reference", prose(part.quote)),
    part.prompt &&
      make(
        "details",
        {},
        make("summary", { className: "muted" }, "The whole prompt"),
        make("pre", {}, part.prompt),
      ),
  );
}

function steps(item, opened, runs) {
  const firstFailures = runs.map((run) =>
    item.parts.find((part) => outcomeOf(part, run) === "failed"),
  );
  const button = (part, index) =>
    make(
      "button",
      {
        type: "button",
        value: part.id,
        ariaPressed: String(part === opened),
        onclick: () => changeState({ open: part.id }),
      },
      make("span", {}, `${index + 1}. ${part.step}`),
      runs.map((run, n) =>
        make(
          "span",
          {},
          runs.length > 1 && `${"AB"[n]} `,
          part === firstFailures[n]
            ? make("span", { className: "failed first-failure" }, "✗ First failure")
            : outcomeLabel(outcomeOf(part, run)),
        ),
      ),
    );
  return make(
    "div",
    { className: "case-steps", role: "group", ariaLabel: "Steps" },
    item.parts.map(button),
  );
}

function halfOfPair(title, shown, part, { answer: reply, choice, outcome }, remark) {
  return make(
    "div",
    {},
    make("h3", {}, title),
    imagesSent({ parts: [shown] }, shown),
    make("p", {}, `Correct answer: ${asOption(part, shown.reference)}`),
    choice && make("p", {}, `Chose ${asOption(part, choice)}`),
    make("p", {}, outcomeLabel(outcome), remark),
    make("pre", {}, reply || "(empty)"),
  );
}

function pair(part, twin) {
  const moved = twin.isUnmoved ? ". The answer did not change." : ". The answer changed.";
  return make(
    "div",
    { className: "pair" },
    halfOfPair("The item", part, part, part.verdicts[0], ""),
    halfOfPair(`Its twin: ${twin.title.toLowerCase()}`, twin, part, twin, moved),
  );
}

/** Draw an item's twins. The twin that the list is filtered by is open, and the rest are folded. */
function twinPairs(part) {
  const chosen = currentState().get("twin")?.split(".")[0];
  const twins = part.twins ?? [];
  const folded = (twin) =>
    make("details", {}, make("summary", {}, `Twin: ${twin.title.toLowerCase()}`), pair(part, twin));
  return {
    inSight: twins.filter((twin) => twin.name === chosen).map((twin) => pair(part, twin))[0],
    others: twins.filter((twin) => twin.name !== chosen).map(folded),
  };
}

export function openedItem(item, part, runs) {
  const twins = twinPairs(part);
  const notices = part.tags.map((tag) => settings.notices[tag]).filter(Boolean);
  return make(
    "div",
    { className: "part" },
    part.step && steps(item, part, runs),
    make("p", {}, make("b", {}, part.question)),
    part.options.length && options(part, runs),
    runs.length === 1 && reason(part.verdicts[runs[0]]),
    notices.length && make("p", { className: "notice" }, notices.join(" ")),
    twins.inSight ?? imagesSent(item, part),
    make(
      "div",
      { className: "sides" },
      expected(part),
      runs.map((run) => answer(part, run, runs.length > 1)),
    ),
    twins.others,
  );
}
