// This module decides which instances the page's state selects.
import { settings } from "./data.js";
import { plain, searcher } from "./dom.js";

const TAG_KEYS = new Set(settings.tagKeys);

/** These keys of the state decide the selection. */
export const SELECTING = [...TAG_KEYS, "search", "outcome", "a", "b", "only"];

/** Return the positions of the runs being shown: none, one, or the two that are compared. */
export function runsOnShow(state) {
  const { runs, isAboutFirst } = settings;
  if (runs.length < 2) return runs.map((_, position) => position);
  const position = (key, usual) =>
    runs.includes(state.get(key)) ? runs.indexOf(state.get(key)) : usual;
  return [isAboutFirst ? 0 : position("a", 0), position("b", 1)];
}

export const outcomeOf = (part, run) => part.verdicts[run]?.outcome;

/** Return a run's combined outcome on several steps. One failure outweighs any pending steps. */
export function outcomeOfAll(parts, run) {
  const outcomes = parts.map((part) => outcomeOf(part, run));
  return ["failed", "pending", "unjudged", undefined, "passed"].find((each) =>
    outcomes.includes(each),
  );
}

function searchText(item, part) {
  if (part.text) return part.text;
  const searched = settings.isAboutFirst ? part.verdicts.slice(0, 1) : part.verdicts;
  const verdicts = searched.flatMap((verdict) => [
    verdict?.answer,
    verdict?.reason,
    verdict?.outcome,
    verdict?.note,
    ...(verdict?.checks ?? []).flatMap(([, ...words]) => words),
  ]);
  const groups = part.tags.map((tag) => settings.names[tag]);
  const texts = [part.id, item.kind, part.question, ...part.options, part.reference, part.quote];
  part.text = plain([...texts, ...verdicts, ...groups].join(" "));
  return part.text;
}

function outcomesFit(state) {
  const [a, b] = runsOnShow(state);
  const wanted = state.get("outcome");
  const only =
    b === undefined ? null : (state.get("only") ?? (settings.isAboutFirst ? null : "either"));
  const beats = (parts, one, other) =>
    outcomeOfAll(parts, one) === "passed" && outcomeOfAll(parts, other) === "failed";
  return (parts) =>
    (!wanted || outcomeOfAll(parts, a) === wanted) &&
    (!only || (only !== "b" && beats(parts, a, b)) || (only !== "a" && beats(parts, b, a)));
}

/** Return each item that has a selected instance, together with those instances. */
export function select(items, state) {
  const tags = [...state]
    .filter(([key, value]) => value && TAG_KEYS.has(key))
    .map((pair) => pair.join("="));
  const isFound = searcher(state.get("search"));
  const fitsOutcome = outcomesFit(state);
  const isAboutWholeCases = state.get("figure") === "case_success";
  const selected = [];
  for (const item of items) {
    const parts = item.parts.filter(
      (part) =>
        tags.every((tag) => part.tags.includes(tag)) &&
        fitsOutcome(isAboutWholeCases ? item.parts : [part]) &&
        (!state.get("search") || isFound(searchText(item, part))),
    );
    if (parts.length) selected.push({ item, parts });
  }
  return selected;
}
