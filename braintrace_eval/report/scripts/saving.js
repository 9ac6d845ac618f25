// This module tracks who is using the page, and saves their work to a file.
import { byId, number, plain } from "./dom.js";
import {
  aboutToSave,
  becomePerson,
  entriesOf,
  isAllKept,
  isInAFile,
  people,
  person,
} from "./store.js";

let unsavedCount = 0;
let markAsSaved = null;

const named = (name) => (name ? `“${name}”` : "no name");

export function showSaving(unsaved) {
  unsavedCount = unsaved;
  if (document.activeElement !== byId("person")) byId("person").value = person().name;
  byId("unsaved").textContent = unsaved
    ? `${number(unsaved)} not yet saved to a file`
    : "Nothing is unsaved";
  byId("unsaved").className = unsaved ? "pending" : "muted";
  byId("save").classList.toggle("urgent", unsaved > 0);
  const others = people().filter(
    (who) => who.id !== person().id && entriesOf(who).some(([id]) => !isInAFile(id, who)),
  );
  byId("other-names").hidden = !others.length;
  byId("other-names").textContent =
    `This browser has unsaved work under ${others.map(({ name }) => named(name)).join(" and ")}. Type that name again to see and save it.`;
}

/** Change the current name. Existing work moves to a new name only if the person claims it. */
function changeName(name, redraw) {
  const become = (id) => {
    becomePerson(name, id);
    byId("whose").close();
    redraw();
  };
  const known = people().find((who) => plain(who.name) === plain(name));
  const held = new Set(entriesOf(person()).map(([id, entry]) => entry.item ?? id)).size;
  if (known || !held) return become((known ?? person()).id);
  byId("whose-work").textContent =
    `This browser holds work on ${number(held)} ${held === 1 ? "item" : "items"}, done under ${named(person().name)}. Is it yours?`;
  byId("same-person").onclick = () => become(person().id);
  byId("other-person").onclick = () => become(undefined);
  byId("whose").showModal();
}

/** Download a file, and ask whether it arrived. A page cannot detect a blocked download. */
function download({ stem, suffix, text, leftOut }) {
  const { name, id } = person();
  const link = document.createElement("a");
  link.href = URL.createObjectURL(new Blob([text], { type: "application/octet-stream" }));
  link.download = `${`${stem} ${name} ${id}`.replace(/[^\p{L}\p{N}]+/gu, "-")}.${suffix}`;
  markAsSaved = aboutToSave();
  link.click();
  byId("file-name").textContent = link.download;
  byId("file-holds").textContent = leftOut || "It has all your work so far.";
  byId("file-text").value = text;
  byId("by-hand").open = false;
  byId("did-it-come").showModal();
}

/** Set up the name field and the save button. `makeFile` returns all of this person's work. */
export function bindSaving(makeFile, redraw) {
  byId("person").addEventListener("change", ({ target }) => {
    changeName(target.value.trim(), redraw);
  });
  byId("whose").addEventListener("close", () => {
    byId("person").value = person().name;
  });
  byId("save").addEventListener("click", () => download(makeFile()));
  byId("not-now").addEventListener("click", () => byId("did-it-come").close());
  byId("it-came").addEventListener("click", () => {
    markAsSaved();
    byId("did-it-come").close();
    redraw();
  });
  addEventListener("beforeunload", (event) => {
    if (unsavedCount && !isAllKept()) event.preventDefault();
  });
}
