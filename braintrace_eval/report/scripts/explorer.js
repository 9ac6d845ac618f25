// This module draws the list of items, one page at a time. One item can be open.
import { items, settings } from "./data.js";
import { all, byId, make, number } from "./dom.js";
import { explainMissingImages } from "./images.js";
import { asOption, openedItem, outcomeLabel } from "./instance.js";
import { bindLinks, goTo } from "./navigation.js";
import { outcomeOf, outcomeOfAll, runsOnShow, SELECTING, select } from "./selection.js";
import { bindSorting } from "./sorting.js";
import { bindControls, changeState, currentState, onState } from "./state.js";
import { bindTabs } from "./tabs.js";

const PAGE_SIZE = 25;
const MARKS = { passed: "✓", failed: "✗" };

// This records what is drawn now. Redrawing loses the focus, so only changed parts are redrawn.
const drawn = { selecting: null, selected: [], page: null, open: null };

/** Return a run's outcome on an item's selected steps, with a mark for each of those steps. */
function summaryOutcome({ item, parts }, run) {
  const mark = (part) => {
    const [outcome, at] = [outcomeOf(part, run), item.parts.indexOf(part)];
    const title = `${part.step}: ${outcome ?? "not run"}`;
    return make("span", { className: outcome, title }, `${at + 1}${MARKS[outcome] ?? "?"} `);
  };
  return [
    outcomeLabel(outcomeOfAll(parts, run)),
    item.parts.length > 1 && make("small", {}, parts.map(mark)),
  ];
}

/** Return a row's short summary: both answers if two runs differ, or else why the answer failed. */
function gist(part, runs) {
  const verdicts = runs.map((run) => part.verdicts[run]);
  const line = (...text) => make("small", {}, text);
  if (verdicts.length > 1 && verdicts.every((verdict) => verdict?.reason)) {
    const said = ({ choice, answer, reason }) =>
      choice ? ` chose ${asOption(part, choice)}` : `: ${answer?.trim() || reason}`;
    return [
      verdicts.map((verdict, n) => line(settings.runs[runs[n]], said(verdict))),
      part.options.length && line(`Correct: ${asOption(part, part.reference)}`),
    ];
  }
  return verdicts[0]?.outcome !== "passed" && line(verdicts[0]?.reason);
}

function row({ item, parts }, runs) {
  const lead = parts.find((part) => outcomeOf(part, runs[0]) === "failed") ?? parts[0];
  const element = make("details", { className: "card item" });
  const toggle = (event) => {
    event.preventDefault();
    changeState({
      open: element.open ? "" : lead.id,
      page: drawn.page > 1 && drawn.page,
      at: "instances",
    });
    element.scrollIntoView({ block: element.open ? "start" : "nearest" });
  };
  const outcomes = runs.map((run, n) =>
    make("span", {}, runs.length > 1 && `${"AB"[n]} `, summaryOutcome({ item, parts }, run)),
  );
  element.append(
    make(
      "summary",
      { onclick: toggle },
      runs.length && make("span", { className: "outcomes" }, outcomes),
      make("span", { className: "about" }, item.kind, make("small", {}, item.id)),
      make(
        "span",
        { className: "gist" },
        make("span", {}, lead.step && `${lead.step}: `, lead.question),
        gist(lead, runs),
      ),
    ),
  );
  return element;
}

function showCounts(selected, runs) {
  const instances = selected.reduce((sum, { parts }) => sum + parts.length, 0);
  byId("count").textContent = `${number(selected.length)} of ${number(items.length)} items`;
  byId("instance-count").textContent =
    `(${number(instances)} ${instances === 1 ? "instance" : "instances"})`;
  const [a, b] = runs.map((run) => settings.runs[run]);
  byId("pair").textContent = b ? `A is ${a}, and B is ${b}.` : "";
  byId("nothing").hidden = selected.length > 0;
}

function showPage(page, runs) {
  const last = Math.ceil(drawn.selected.length / PAGE_SIZE);
  const onPage = drawn.selected.slice((page - 1) * PAGE_SIZE, page * PAGE_SIZE);
  byId("explorer").replaceChildren(...onPage.map((each) => row(each, runs)));
  byId("pages").hidden = last < 2;
  byId("page").textContent = `Page ${number(page)} of ${number(last)}`;
  byId("previous").disabled = page === 1;
  byId("next").disabled = page === last;
}

function showOpen(position, id, runs) {
  const hadFocus = document.activeElement?.closest(".case-steps");
  for (const element of all(".item[open]")) {
    element.open = false;
    element.lastChild.remove();
  }
  if (position < 0) return;
  const { item } = drawn.selected[position];
  const element = byId("explorer").children[position % PAGE_SIZE];
  element.append(
    openedItem(item, item.parts.find((part) => part.id === id) ?? item.parts[0], runs),
  );
  element.open = true;
  if (hadFocus) element.querySelector("[aria-pressed=true]")?.focus();
  element.addEventListener("error", explainMissingImages, { capture: true });
  const studies = element.querySelector(".studies:has(.study)");
  if (studies)
    studies.scrollLeft = studies.querySelector(".study").offsetLeft - studies.clientWidth / 4;
}

const isCalled = (item, id) => item.id === id || item.parts.some((part) => part.id === id);

function explainAbsence(id) {
  const scope = settings.isAboutFirst ? "this run" : "the items on which the runs differ";
  byId("absent").hidden = !id;
  byId("absent").textContent = items.some((item) => isCalled(item, id))
    ? `The filters exclude “${id}”. Clear them, and search for it.`
    : `There is no “${id}” in ${scope}. Check the address.`;
}

function draw(state) {
  const runs = runsOnShow(state);
  const selecting = JSON.stringify(SELECTING.map((key) => state.get(key)));
  if (selecting !== drawn.selecting) {
    Object.assign(drawn, { selecting, selected: select(items, state), page: null });
    showCounts(drawn.selected, runs);
  }
  const open = state.get("open");
  const position = drawn.selected.findIndex(({ item }) => isCalled(item, open));
  explainAbsence(position < 0 && open);
  const asked = Math.min(
    Number.parseInt(state.get("page"), 10) || 1,
    Math.ceil(drawn.selected.length / PAGE_SIZE),
  );
  const page = position < 0 ? Math.max(1, asked) : Math.floor(position / PAGE_SIZE) + 1;
  if (page !== drawn.page) showPage(page, runs);
  if (page !== drawn.page || open !== drawn.open) showOpen(position, open, runs);
  Object.assign(drawn, { page, open });
}

/** Open "More filters" if any filter inside it is in use. */
function revealFilters(state) {
  const more = byId("more-filters");
  if (more && all("select", more).some((select) => state.get(select.name))) more.open = true;
}

function turnPage(by) {
  changeState({ page: drawn.page + by, open: "", at: "instances" });
  goTo(byId("instances"));
}

/** Return the state change that swaps runs A and B if the user picks the same run for both. */
function swapped({ name, value }) {
  const [a, b] = runsOnShow(currentState()).map((run) => settings.runs[run]);
  if (name === "a" && value === b) return { b: a };
  return name === "b" && value === a ? { a: b } : {};
}

export function startExplorer() {
  bindControls(byId("filters"), (control) => ({
    open: "",
    page: "",
    at: "instances",
    ...swapped(control),
  }));
  byId("previous").addEventListener("click", () => turnPage(-1));
  byId("next").addEventListener("click", () => turnPage(1));
  bindTabs();
  bindSorting();
  onState(revealFilters);
  onState(draw);
  bindLinks(() => document.querySelector(".item[open] summary, #absent:not([hidden])"));
}
