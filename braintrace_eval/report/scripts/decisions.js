// This module keeps the review log. Each decision and each comment is an entry with its own id. An
// entry replaces another only by naming it. `construct/review/entries.py` reads the same log.
import { items, settings } from "./data.js";
import { plain } from "./dom.js";
import {
  aboutToSave,
  becomePerson,
  entriesOf,
  isInAFile,
  person,
  putEntry,
  recall,
  remember,
  storeVersion,
  timeAfter,
} from "./store.js";

const COLUMNS =
  "item_id decision comment reviewer template patient question answer entry replaces decided saved browser";
const ITEMS = new Map(items.map((item) => [item.id, item]));
const local = { version: -1, byItem: null };

const initial = (decision) => (decision || "c")[0];

/** Convert what a page before 0.9.0 stored. It kept one opinion under each item's id. */
function fromEarlierPage(item, { decision, comment, decided }, browser) {
  const id = `${initial(decision)}${browser}-${decided.replace(/\D/g, "")}-${item.slice(-10)}`;
  const wasOverwritten = (each) => each.id.includes(`${browser}-`) && each.time < decided;
  const replaces = (ITEMS.get(item)?.log ?? []).filter(wasOverwritten).map((each) => each.id);
  return { id, item, decision, comment, time: decided, replaces: decision ? replaces : [] };
}

function storedEntries() {
  const browser = person().id;
  return entriesOf(person())
    .map(([key, kept]) => ({
      ...(kept.item ? { ...kept, id: key } : fromEarlierPage(key, kept, browser)),
      key,
      browser,
    }))
    .filter(({ decision, comment }) => decision || comment.trim());
}

function storedOn(item) {
  if (local.version !== storeVersion()) {
    Object.assign(local, { version: storeVersion(), byItem: {} });
    for (const entry of storedEntries()) {
      local.byItem[entry.item] = [...(local.byItem[entry.item] ?? []), entry];
    }
  }
  return local.byItem[item.id] ?? [];
}

const isInSheets = (entry, item) =>
  item.log.some(
    ({ id, comment }) => id === entry.id && plain(comment) === plain(entry.comment.trim()),
  );

export const isOwn = (entry) => entry.browser === person().id;

/** Return all entries on an item, oldest first. `stands` marks a decision that is not replaced. */
export function logOf(item) {
  const all = [...item.log, ...storedOn(item).filter((entry) => !isInSheets(entry, item))];
  const replaced = new Set([...item.replaced, ...all.flatMap((entry) => entry.replaces)]);
  const stands = ({ id, decision }) => ["accept", "reject"].includes(decision) && !replaced.has(id);
  return all
    .map((entry) => ({ ...entry, stands: stands(entry) }))
    .sort((a, b) => a.time.localeCompare(b.time));
}

export const ownDecisions = (item) => logOf(item).filter((entry) => entry.stands && isOwn(entry));

/** Combine all decisions that stand on an item: "accept", "reject", "conflict" or "undecided". */
export function standing(item) {
  const found = new Set(logOf(item).flatMap((entry) => (entry.stands ? [entry.decision] : [])));
  return found.size > 1 ? "conflict" : ([...found][0] ?? "undecided");
}

export const isUnsaved = (item) =>
  storedOn(item).some((entry) => !isInAFile(entry.key) && !isInSheets(entry, item));

/** Add an entry to the log, and return its id. Only a comment being typed is given an `id`. */
export function addEntry(item, { decision = "", comment = "", replaces = [], id }) {
  const key = id ?? initial(decision) + crypto.randomUUID().slice(-12);
  const time = timeAfter(logOf(item).at(-1)?.time);
  putEntry(key, { item: item.id, decision, comment, time, replaces: replaces.map((e) => e.id) });
  return key;
}

/** Quote text as a CSV cell. Text that a spreadsheet would run as a formula gets an apostrophe. */
const asCell = (text) => `"${text.replace(/^(?=\s*[=+\-@']|[\t\r])/, "'").replaceAll('"', '""')}"`;

/** Format a time so that it sorts correctly and a spreadsheet does not convert it. */
const asTime = (time) => time && `at ${time}`;

/** Build the reviewer's CSV sheet, including entries on items that are no longer in the list. */
export function sheetFile() {
  remember("last save", timeAfter(recall("last save")));
  const rows = storedEntries().map((entry) => {
    const item = ITEMS.get(entry.item);
    const joined = (key) => item?.parts.map((part) => part[key]).join("\n") ?? "";
    const about = [item?.kind ?? "", item?.patient ?? "", joined("question"), joined("answer")];
    const ids = entry.key === entry.id ? [entry.id, entry.replaces.join(" ")] : ["", ""];
    const times = [entry.time, recall("last save")].map(asTime);
    const said = [entry.item, entry.decision, entry.comment, person().name];
    return [...said, ...about, ...ids, ...times, entry.browser];
  });
  const lines = [COLUMNS.split(" "), ...rows.sort()].map((row) => `${row.map(asCell)}\r\n`);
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
