// A reviewer's decisions. The browser keeps them between visits, apart for each name.

import { items, settings } from "./data.js";
import { byId } from "./dom.js";

const STORAGE_KEY = `braintrace-review-${settings.key}`;
const NOTHING = { decision: "", comment: "" };
const COLUMNS = [
  "item_id",
  "decision",
  "comment",
  "reviewer",
  "template",
  "patient",
  "question",
  "answer",
  "saved",
];

// Under each name: `made` here, and `saved` to a file, both by item.
let memory = {
  reviewer: "",
  browser: Math.random().toString(36).slice(2, 6),
  place: "",
  byName: [],
};

/** Another tab may have written since, so every change starts from what is stored. */
export function recall() {
  try {
    memory = JSON.parse(localStorage.getItem(STORAGE_KEY)) ?? memory;
  } catch {
    byId("no-storage").hidden = false;
  }
  return memory;
}

function change(edit) {
  if (byId("no-storage").hidden) recall();
  edit();
  try {
    localStorage.setItem(STORAGE_KEY, JSON.stringify(memory));
  } catch {
    byId("no-storage").hidden = false;
  }
}

const workOf = (name) => memory.byName.find((work) => work.name === name);

function ownWork() {
  if (!workOf(memory.reviewer)) memory.byName.push({ name: memory.reviewer, made: {}, saved: {} });
  return workOf(memory.reviewer);
}

/** A later sheet replaces one with the same signature, so no two browsers share one unasked. */
const signature = () => memory.reviewer || `unnamed ${memory.browser}`;

const asOpinion = ([reviewer, decision, comment]) => ({ reviewer, decision, comment });

const inOwnSheet = (item) => item.inSheets.map(asOpinion).find((o) => o.reviewer === signature());

export const ofOthers = (item) =>
  item.inSheets.map(asOpinion).filter((o) => o.reviewer !== signature());

export const ownOpinion = (item) => ownWork().made[item.id] ?? inOwnSheet(item) ?? NOTHING;

export const isDecision = (decision) => decision === "accept" || decision === "reject";

/** "accept", "reject", "conflict" or "undecided", over all reviewers. */
export function standing(item) {
  const all = [ownOpinion(item), ...ofOthers(item)].map((opinion) => opinion.decision);
  const found = new Set(all.filter(isDecision));
  return found.size > 1 ? "conflict" : ([...found][0] ?? "undecided");
}

export function isUnsaved(item) {
  const now = ownOpinion(item);
  const filed = ownWork().saved[item.id] ?? inOwnSheet(item) ?? NOTHING;
  const decisionOf = ({ decision }) => (isDecision(decision) ? decision : "");
  return decisionOf(now) !== decisionOf(filed) || now.comment !== filed.comment;
}

/** The other names under which this browser holds decisions that no file has. */
export function namesWithUnsaved() {
  const hasUnsaved = ({ made, saved }) => JSON.stringify(made) !== JSON.stringify(saved);
  const others = memory.byName.filter((work) => work.name !== memory.reviewer);
  return others.filter(hasUnsaved).map((work) => work.name);
}

export function record(item, changes) {
  change(() => {
    const { decision, comment } = ownOpinion(item);
    ownWork().made[item.id] = { decision, comment, ...changes };
  });
}

export function rememberPlace(place) {
  change(() => {
    memory.place = place;
  });
}

/** What was decided under no name goes to the first name that is given. */
export function setReviewer(name) {
  change(() => {
    if (!memory.reviewer && !workOf(name)) ownWork().name = name;
    memory.reviewer = name;
  });
}

/** Text that a spreadsheet would run as a formula gets a leading apostrophe. */
const asCell = (text) => `"${text.replace(/^(?=\s*[=+\-@]|[\t\r])/, "'").replaceAll('"', '""')}"`;

function sheetRows() {
  // In a form that sorts, and that a spreadsheet leaves alone.
  const now = `at ${new Date().toISOString()}`;
  const built = new Map(items.map((item) => [item.id, item]));
  const ids = new Set([...built.keys(), ...Object.keys(ownWork().made)]);
  return [...ids].flatMap((id) => {
    const item = built.get(id);
    const { decision, comment } = item ? ownOpinion(item) : ownWork().made[id];
    const joined = (key) => item?.parts.map((part) => part[key]).join("\n") ?? "";
    const about = [item?.kind ?? "", item?.patient ?? "", joined("question"), joined("answer")];
    return decision || comment ? [[id, decision, comment, signature(), ...about, now]] : [];
  });
}

/** Downloads every decision so far, and returns the file's name. */
export function saveSheet() {
  const lines = [COLUMNS, ...sheetRows()].map((row) => `${row.map(asCell).join(",")}\r\n`);
  const link = document.createElement("a");
  // Excel reads a file as UTF-8 only when it starts with a byte-order mark.
  link.href = URL.createObjectURL(new Blob(["\ufeff", ...lines], { type: "text/csv" }));
  link.download = `review-${signature().replace(/[^\p{L}\p{N}]+/gu, "-")}.csv`;
  link.click();
  change(() => {
    ownWork().saved = { ...ownWork().made };
  });
  return link.download;
}
