// This module manages a reviewer's decisions, together with those in the sheets that `braintrace
// build` was given.
import { items, settings } from "./data.js";
import { plain } from "./dom.js";
import {
  aboutToSave,
  becomePerson,
  entriesOf,
  entryOf,
  isInAFile,
  person,
  putEntry,
  recall,
  remember,
  timeAfter,
} from "./store.js";

const NOTHING = { decision: "", comment: "", decided: "" };
const COLUMNS = [
  "item_id",
  "decision",
  "comment",
  "reviewer",
  "template",
  "patient",
  "question",
  "answer",
  "decided",
  "saved",
  "browser",
];

function isOwn({ reviewer }) {
  const { id, name } = person();
  const { fullName, browsers } = settings.reviewers[reviewer];
  return browsers.includes(id) || (Boolean(fullName) && plain(fullName) === plain(name));
}

const latest = (opinions) => opinions.reduce((a, b) => (b.decided > a.decided ? b : a));

export const ofOthers = (item) => item.inSheets.filter((opinion) => !isOwn(opinion));

/** Return this reviewer's latest opinion on an item, whether made here or on another computer. */
export function ownOpinion(item) {
  const own = [entryOf(item.id), ...item.inSheets.filter(isOwn)].filter(Boolean);
  return own.length ? latest(own) : NOTHING;
}

export const isDecision = (decision) => decision === "accept" || decision === "reject";

/** Combine all reviewers' decisions on an item: "accept", "reject", "conflict" or "undecided". */
export function standing(item) {
  const all = [ownOpinion(item), ...ofOthers(item)].map((opinion) => opinion.decision);
  const found = new Set(all.filter(isDecision));
  return found.size > 1 ? "conflict" : ([...found][0] ?? "undecided");
}

export function isUnsaved(item) {
  const entry = entryOf(item.id);
  if (!entry || isInAFile(item.id)) return false;
  const isThisOne = ({ decided, comment }) =>
    decided === entry.decided && comment === entry.comment;
  return !item.inSheets.filter(isOwn).some(isThisOne);
}

/** Save a comment. The decision keeps its date, so that an old decision does not look new. */
export function recordComment(item, comment) {
  const { decision, decided } = ownOpinion(item);
  putEntry(item.id, { decision, comment, decided });
}

export function recordDecision(item, decision) {
  const { comment, decided } = ownOpinion(item);
  putEntry(item.id, { decision, comment, decided: timeAfter(decided) });
}

/** Quote text as a CSV cell. Text that a spreadsheet would run as a formula gets an apostrophe. */
const asCell = (text) => `"${text.replace(/^(?=\s*[=+\-@]|[\t\r])/, "'").replaceAll('"', '""')}"`;

/** Format a time so that it sorts correctly and a spreadsheet does not convert it. */
const asTime = (time) => time && `at ${time}`;

/** Build the reviewer's CSV sheet, including decisions on items that are no longer in the list. */
export function sheetFile() {
  const { id: browser, name } = person();
  const built = new Map(items.map((item) => [item.id, item]));
  remember("last save", timeAfter(recall("last save")));
  const rows = entriesOf(person()).map(([id, { decision, comment, decided }]) => {
    const item = built.get(id);
    const joined = (key) => item?.parts.map((part) => part[key]).join("\n") ?? "";
    const about = [item?.kind ?? "", item?.patient ?? "", joined("question"), joined("answer")];
    const times = [decided, recall("last save")].map(asTime);
    return [id, decision, comment, name, ...about, ...times, browser];
  });
  const lines = [COLUMNS, ...rows.sort()].map((row) => `${row.map(asCell).join(",")}\r\n`);
  // Excel reads a file as UTF-8 only when it starts with a byte-order mark.
  return { stem: "review", suffix: "csv", text: `\ufeff${lines.join("")}` };
}

/** Import work that a page from before 0.6.0 stored. Such a page used one key, with no dates. */
export function migrateEarlierWork() {
  const key = `braintrace-review-${settings.key}`;
  let earlier = null;
  try {
    earlier = JSON.parse(localStorage.getItem(key));
  } catch {
    return; // the page already says that nothing can be stored
  }
  if (!earlier || recall("migrated", { id: earlier.browser })) return;
  const isLast = (work) => work.name === earlier.reviewer;
  becomePerson("", earlier.browser);
  remember("migrated", true);
  for (const work of earlier.byName.sort((a, b) => isLast(a) - isLast(b))) {
    becomePerson(work.name, work.name ? undefined : earlier.browser);
    // A decision that is already in a sheet must not look like a new one.
    for (const [id, opinion] of Object.entries(work.saved)) {
      putEntry(id, { ...opinion, decided: new Date(0).toISOString() });
    }
    aboutToSave()();
    for (const [id, opinion] of Object.entries(work.made)) {
      const isSaved = JSON.stringify(opinion) === JSON.stringify(work.saved[id]);
      if (!isSaved) putEntry(id, { ...opinion, decided: timeAfter("") });
    }
    remember("place", earlier.place);
  }
}
