// The review page: one item at a time, and a key for each thing to do with it.
import { cardOf } from "./card.js";
import { items } from "./data.js";
import {
  isDecision,
  isUnsaved,
  namesWithUnsaved,
  ofOthers,
  ownOpinion,
  recall,
  record,
  rememberPlace,
  saveSheet,
  setReviewer,
  standing,
} from "./decisions.js";
import { byId, make, number } from "./dom.js";
import { bindControls, changeState, currentState, onState } from "./state.js";
import { VIEWER_KEYS, viewItem } from "./viewer.js";

const WORDS = { accept: "accepted", reject: "rejected" };
const COLOURS = { accept: "passed", reject: "failed" };
const SHOWS = {
  not_mine: (item) => !isDecision(ownOpinion(item).decision),
  unsaved: isUnsaved,
};

let current = null;
let lastDecided = null; // Previous returns to it, even where the filter no longer lets it through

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

function opinionLine(who, { decision, comment }, more = "") {
  const verdict = make(
    "span",
    { className: COLOURS[decision] ?? "" },
    WORDS[decision] ?? "undecided",
  );
  return [`${who}: `, verdict, more, comment && ` “${comment}”`, make("br")];
}

function showDecisions() {
  const own = ownOpinion(current);
  const saved = isUnsaved(current) ? ", not yet saved" : isDecision(own.decision) ? ", saved" : "";
  const lines = [
    opinionLine("You", { ...own, comment: "" }, saved),
    ofOthers(current).map((opinion) => opinionLine(opinion.reviewer, opinion)),
  ];
  byId("decided").replaceChildren(make("span", {}, lines));
  for (const decision of Object.keys(WORDS)) {
    byId(decision).ariaPressed = String(own.decision === decision);
  }
  byId("undo").disabled = !isDecision(own.decision);
}

function showCounts() {
  const state = currentState();
  const inScope = items.filter((item) => isInScope(item, state));
  const isLeft =
    state.get("show") === "not_mine" ? SHOWS.not_mine : (item) => standing(item) === "undecided";
  const unsaved = items.filter(isUnsaved).length;
  byId("left").textContent =
    `${number(inScope.filter(isLeft).length)} of ${number(inScope.length)} left to decide`;
  byId("unsaved").textContent = unsaved
    ? `${number(unsaved)} not yet saved to a file`
    : "Nothing is unsaved";
  byId("unsaved").className = unsaved ? "pending" : "muted";
  const names = namesWithUnsaved().map((name) => `“${name}”`);
  byId("other-names").hidden = !names.length;
  byId("other-names").textContent =
    `There are unsaved decisions under ${names.join(" and ")}. Type that name again to see and save them.`;
  byId("save").classList.toggle("urgent", unsaved > 0);
}

function showItem(state) {
  const listed = items.filter((item) => passesFilters(item, state));
  const before = current;
  current = items.find((item) => item.id === state.get("item")) ?? listed[0];
  byId("work").hidden = !current;
  byId("nothing").hidden = Boolean(current);
  byId("nothing").textContent =
    "No item is left under these filters. Save the sheet if anything is unsaved.";
  showCounts();
  rememberPlace(location.hash);
  if (!current) return;
  if (current !== before) {
    byId("text").replaceChildren(...cardOf(current));
    byId("text").scrollTop = 0;
  }
  const position = listed.indexOf(current) + 1;
  byId("position").textContent = position
    ? `Item ${number(position)} of ${number(listed.length)}`
    : "Outside the filter";
  byId("previous").disabled = !neighbour(-1);
  byId("next").disabled = !neighbour(1);
  byId("comment").value = ownOpinion(current).comment;
  showDecisions();
  viewItem(current);
}

function decide(decision) {
  record(current, { decision });
  if (!isDecision(decision)) return goTo(current);
  lastDecided = current;
  const next = neighbour(1);
  const verdict = `You ${WORDS[decision]} “${current.kind}” of ${current.patient}.`;
  byId("last").textContent =
    `${verdict} ${next ? "P goes back to it." : "That was the last item here."}`;
  return goTo(next ?? current);
}

const ACTIONS = {
  accept: () => decide("accept"),
  reject: () => decide("reject"),
  undo: () => isDecision(ownOpinion(current).decision) && decide("undecided"),
  previous: () => goTo(neighbour(-1)),
  next: () => goTo(neighbour(1)),
};
const ITEM_KEYS = {
  a: ACTIONS.accept,
  r: ACTIONS.reject,
  u: ACTIONS.undo,
  p: ACTIONS.previous,
  n: ACTIONS.next,
  c: () => byId("comment").focus(),
};

function onKey(event) {
  const { key, target } = event;
  if (target.matches("textarea, #reviewer")) {
    if (key !== "Escape" && (key !== "Enter" || event.shiftKey || event.isComposing)) return;
    event.preventDefault();
    target.blur();
    return;
  }
  const name = key.toLowerCase();
  const action = ITEM_KEYS[name] ?? VIEWER_KEYS[name];
  const isChoosing = target.matches("select") && name.startsWith("arrow");
  if (!action || !current || isChoosing || event.ctrlKey || event.metaKey || event.altKey) return;
  event.preventDefault();
  // A key that is held down must not decide on items that nobody saw.
  if (!(event.repeat && (name === "a" || name === "r"))) action();
}

const remembered = recall();
if (!location.hash && remembered.place) history.replaceState({}, "", remembered.place);
byId("reviewer").value = remembered.reviewer;

for (const [id, action] of Object.entries(ACTIONS)) byId(id).addEventListener("click", action);
addEventListener("keydown", onKey);
addEventListener("storage", () => {
  byId("reviewer").value = recall().reviewer;
  showCounts();
  if (current) showDecisions();
});
byId("comment").addEventListener("input", ({ target }) => {
  record(current, { comment: target.value });
  showCounts();
  showDecisions();
});
byId("reviewer").addEventListener("change", ({ target }) => {
  setReviewer(target.value.trim());
  showItem(currentState());
});
byId("help").addEventListener("click", () => byId("how").scrollIntoView());
byId("save").addEventListener("click", () => {
  byId("last").textContent = `Saved as ${saveSheet()}, among your downloads.`;
  showItem(currentState());
});
// After a choice with the mouse, the arrow keys should move through the images again.
byId("filters").addEventListener(
  "change",
  ({ target }) => target.matches(":hover") && target.blur(),
);
bindControls(byId("filters"), { item: "" });
onState(showItem);
