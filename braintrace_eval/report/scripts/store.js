// This module keeps people's decisions in the browser's storage, separately for each person.
// Every decision has its own key, so that two tabs never overwrite each other's work.
import { settings } from "./data.js";
import { byId } from "./dom.js";

const PREFIX = `braintrace/1/${settings.key}/`;

const stored = new Map();
const storeListeners = [];
let isKept = true;
let version = 0; // it rises with every change

function withStorage(use) {
  try {
    use(localStorage);
  } catch {
    isKept = false;
    byId("no-storage").hidden = false;
  }
}

function loadStored() {
  if (!isKept) return; // storage has failed, so the copy in memory is newer
  version += 1;
  withStorage((storage) => {
    for (const key of Object.keys(storage).filter((key) => key.startsWith(PREFIX))) {
      stored.set(key.slice(PREFIX.length), JSON.parse(storage.getItem(key)));
    }
  });
}

function keep(key, value) {
  version += 1;
  stored.set(key, value);
  withStorage((storage) => storage.setItem(PREFIX + key, JSON.stringify(value)));
}

const storedUnder = (start) =>
  [...stored].flatMap(([key, value]) =>
    key.startsWith(start) ? [[key.slice(start.length), value]] : [],
  );

/**
 * Return everyone who has used this page. An id is random, so it distinguishes people with the same
 * name and survives a change of name.
 */
export const people = () => storedUnder("name/").map(([id, name]) => ({ id, name }));

export function person() {
  const id = stored.get("person");
  return { id, name: stored.get(`name/${id}`) ?? "" };
}

// An id starts with a letter, so that no spreadsheet takes it for a number.
const newId = () => `k${crypto.randomUUID().slice(0, 8)}`;

export function becomePerson(name, id = newId()) {
  keep(`name/${id}`, name);
  keep("person", id);
}

export const recall = (key, who = person()) => stored.get(`of/${who.id}/${key}`);

export const remember = (key, value) => keep(`of/${person().id}/${key}`, value);

export const entryOf = (id) => recall(`entry/${id}`);

export const entriesOf = (who) => storedUnder(`of/${who.id}/entry/`);

/** Return the current time, or a time just after `earlier` if the clock has gone back since. */
export const timeAfter = (earlier) =>
  new Date(Math.max(Date.now(), (Date.parse(earlier) || 0) + 1)).toISOString();

export function putEntry(id, entry) {
  remember(`entry/${id}`, { ...entry, changed: timeAfter(entryOf(id)?.changed) });
}

export const isInAFile = (id, who = person()) =>
  recall("saved", who)?.[id] === recall(`entry/${id}`, who)?.changed;

/** Note the current version of every entry, and return a function that marks those as saved. */
export function aboutToSave() {
  const who = person();
  const versions = Object.fromEntries(entriesOf(who).map(([id, { changed }]) => [id, changed]));
  return () => keep(`of/${who.id}/saved`, versions);
}

export const isAllKept = () => isKept;

export const storeVersion = () => version;

export const onOtherTab = (listener) => storeListeners.push(listener);

function catchUp() {
  loadStored();
  for (const listener of storeListeners) listener();
}

loadStored();
if (!person().id) becomePerson("");
addEventListener("storage", ({ key }) => key?.startsWith(PREFIX) && catchUp());
// Not every browser tells a page that was opened from disk of another tab's changes.
addEventListener("focus", catchUp);
document.addEventListener("visibilitychange", catchUp);
