// This script runs the review page, which shows one item at a time and has a key for each action.
import { cardOf } from "./card.js";
import { items } from "./data.js";
import {
  addEntry,
  isOwn,
  isUnsaved,
  logOf,
  migrateEarlierWork,
  ownDecisions,
  sheetFile,
  standing,
} from "./decisions.js";
import { all, byId, make, number } from "./dom.js";
import { bindExcluded } from "./excluded.js";
import { bindKeys, isDeliberateInput } from "./keys.js";
import { bindSaving, showSaving } from "./saving.js";
import { bindControls, changeState, currentState, onState } from "./state.js";
import { onOtherTab, person, recall, remember } from "./store.js";
import { isImageMissing, VIEWER_KEYS, viewItem } from "./viewer.js";

const WORDS = { accept: "accepted", reject: "rejected", undecided: "withdrew a decision" };
const COLOURS = { accept: "passed", reject: "failed" };
const SHOWS = {
  not_mine: (item) =>
    !logOf(item).some(
      (entry) => entry.stands && (isOwn(entry) || entry.reviewer === person().name),
    ),
  unsaved: isUnsaved,
};

let current = null;
let lastDecided = null; // Previous returns to this item, even if the filter now excludes it
let isGivingAReason = false; // for a rejection that has just been made
let commentId; // of the comment that is being typed

function isInScope(item, state) {
  return ["template", "patient"].every((key) => [null, item[key]].includes(state.get(key)));
}

function passesFilters(item, state = currentState()) {
  const show = state.get("show");
  const isShown = Object.hasOwn(SHOWS, show) ? SHOWS[show](item) : standing(item) === show;
  return isInScope(item, state) && (!show || isShown);
}

function neighbour(step) {
  const [at, state] = [items.indexOf(current), currentState()];
  const ahead = step > 0 ? items.slice(at + 1) : items.slice(0, Math.max(at, 0)).reverse();
  return ahead.find((item) => passesFilters(item, state) || (step < 0 && item === lastDecided));
}

function goTo(item) {
  if (item) changeState({ item: item.id }, { replace: true });
}

const hasDecided = (decision) => ownDecisions(current).some((own) => own.decision === decision);

// Even a repeated decision is a new entry, since someone may have withdrawn the first elsewhere.
const decide = (decision) => addEntry(current, { decision, replaces: ownDecisions(current) });

function endComment() {
  commentId = undefined;
  byId("comment").value = "";
}

/** Withdraw a decision that was made elsewhere, such as on this reviewer's other computer. */
function withdraw(entry) {
  const question = `${entry.reviewer} ${WORDS[entry.decision]} this item. Withdraw that decision? Do so only if it is yours, or if that reviewer agrees.`;
  if (confirm(question)) addEntry(current, { decision: "undecided", replaces: [entry] });
  redraw();
}

function entryLine(entry) {
  const { decision, comment, stands } = entry;
  const tag = COLOURS[decision] && !stands ? "s" : "span";
  return make(
    "li",
    { title: `${entry.id} ${entry.time}` },
    `${isOwn(entry) ? "You" : entry.reviewer}: `,
    decision && make(tag, { className: stands ? COLOURS[decision] : "" }, WORDS[decision]),
    tag === "s" && " (replaced)",
    entry.item !== current.id && " on an earlier form of this item",
    comment && ` “${comment}”`,
    stands &&
      !isOwn(entry) &&
      make("button", { type: "button", onclick: () => withdraw(entry) }, "Withdraw"),
  );
}

function showDecisions() {
  const status = { undecided: "Undecided", accept: "Accepted" }[standing(current)] ?? "Held back";
  byId("standing").textContent = `${status}${isUnsaved(current) ? ", not yet saved" : ""}`;
  byId("decided").replaceChildren(...logOf(current).map(entryLine));
  for (const decision of Object.keys(COLOURS)) {
    byId(decision).ariaPressed = String(hasDecided(decision));
  }
  byId("undo").disabled = !ownDecisions(current).length;
}

function showCounts() {
  const state = currentState();
  const inScope = items.filter((item) => isInScope(item, state));
  const isLeft =
    state.get("show") === "not_mine" ? SHOWS.not_mine : (item) => standing(item) === "undecided";
  byId("left").textContent =
    `${number(inScope.filter(isLeft).length)} of ${number(inScope.length)} left to decide`;
  showSaving(items.filter(isUnsaved).length);
}

function showItem(state) {
  const listed = items.filter((item) => passesFilters(item, state));
  current = items.find((item) => item.id === state.get("item")) ?? listed[0];
  // Put the item in the URL, so that it stays in view when another tab decides on it.
  if (current && current.id !== state.get("item")) return goTo(current);
  byId("work").hidden = !current;
  byId("nothing").hidden = Boolean(current);
  byId("nothing").textContent =
    "No item is left under these filters. Save the sheet if anything is unsaved.";
  showCounts();
  if (!current) return;
  if (current.id !== byId("text").dataset.item) {
    byId("text").dataset.item = current.id;
    byId("work").classList.toggle("case", current.parts.length > 1);
    byId("text").replaceChildren(...cardOf(current));
    byId("text").scrollTop = 0;
    endComment();
    say("");
  }
  const position = listed.indexOf(current) + 1;
  byId("position").textContent = position
    ? `Item ${number(position)} of ${number(listed.length)}`
    : "Outside the filter";
  byId("previous").disabled = !neighbour(-1);
  byId("next").disabled = !neighbour(1);
  showDecisions();
  viewItem(current);
}

const redraw = () => showItem(currentState());

const say = (text) => {
  byId("last").textContent = text;
};

function moveOnFrom(item, decision) {
  const next = neighbour(1);
  const verdict = `You ${WORDS[decision]} “${item.kind}” of ${item.patient}.`;
  goTo(next ?? item);
  say(`${verdict} ${next ? "P goes back to it." : "That was the last item here."}`);
}

/** Scroll to the unread part of a long case, and return whether there was such a part. */
function scrollToUnread() {
  const [text, lastAnswer] = [byId("text"), all("#text .answer").at(-1)];
  if (lastAnswer.getBoundingClientRect().bottom <= text.getBoundingClientRect().bottom + 1)
    return false;
  text.scrollBy(0, 0.8 * text.clientHeight);
  return true;
}

function accept(event) {
  if (!isDeliberateInput(event)) return;
  if (isImageMissing()) return say("An item whose images are missing cannot be accepted.");
  if (hasDecided("reject")) return say("You rejected this item. Undo that decision first.");
  if (scrollToUnread()) return say("There is more to this item. Read the rest, and press again.");
  decide("accept");
  lastDecided = current;
  moveOnFrom(current, "accept");
}

/**
 * Reject the item and focus the comment box. People type their reason straight away, and those keys
 * must not trigger shortcuts.
 */
function reject(event) {
  if (!isDeliberateInput(event)) return;
  decide("reject");
  lastDecided = current;
  redraw();
  byId("comment").focus();
  isGivingAReason = true;
  say("Rejected. Type why, if you like. Esc then goes to the next item.");
}

function undecide(event) {
  if (!ownDecisions(current).length || !isDeliberateInput(event)) return;
  decide("undecided");
  say("Your decision was undone.");
  redraw();
}

const ACTIONS = {
  accept,
  reject,
  undo: undecide,
  previous: () => goTo(neighbour(-1)),
  next: () => goTo(neighbour(1)),
  "start-comment": () => byId("comment").focus(),
};
const ITEM_KEYS = {
  a: ACTIONS.accept,
  r: ACTIONS.reject,
  u: ACTIONS.undo,
  p: ACTIONS.previous,
  n: ACTIONS.next,
  c: ACTIONS["start-comment"],
};

migrateEarlierWork();
if (!location.hash && recall("place")) history.replaceState({}, "", recall("place"));

for (const [id, action] of Object.entries(ACTIONS)) byId(id).addEventListener("click", action);
bindKeys((key) => current && (ITEM_KEYS[key] ?? VIEWER_KEYS[key]));
byId("comment").addEventListener("keydown", ({ key, isComposing }) => {
  if (key !== "Escape" || isComposing || !isGivingAReason) return;
  isGivingAReason = false;
  moveOnFrom(current, "reject");
});
byId("comment").addEventListener("blur", ({ target }) => {
  if (document.activeElement === target) return; // only the window has lost the focus
  endComment();
  if (isGivingAReason) say("Rejected. N goes to the next item.");
  isGivingAReason = false;
});
byId("comment").addEventListener("input", ({ target }) => {
  commentId = addEntry(current, { comment: target.value, id: commentId });
  showCounts();
  showDecisions();
});
byId("help").addEventListener("click", () => byId("how").scrollIntoView());
bindSaving(sheetFile, redraw);
bindExcluded();
bindControls(byId("filters"), () => ({ item: "" }));
onOtherTab(redraw);
onState(showItem);
onState(() => remember("place", location.hash));
