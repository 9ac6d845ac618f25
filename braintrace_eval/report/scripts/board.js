// This script runs the leaderboard: its filters, its charts, and links that return to this view.
import { all, byId, number, plain, searcher } from "./dom.js";
import { showLeaders } from "./leaders.js";
import { bindLinks } from "./navigation.js";
import { bindSorting } from "./sorting.js";
import { bindControls, onState } from "./state.js";
import { bindTabs } from "./tabs.js";

const DETAILS = ["access", "input", "trained_on_mr_rate"];

function filterModels(state) {
  const isFound = searcher(state.get("search"));
  const chosen = DETAILS.filter((detail) => state.get(detail));
  const fits = ({ dataset }) =>
    chosen.every((detail) => dataset[detail] === state.get(detail)) &&
    isFound(plain(dataset.search));
  for (const model of all(".results [data-search]")) model.hidden = !fits(model);
  showLeaders(fits);
  for (const section of all(".results")) {
    const rows = all("tbody tr", section);
    const shown = rows.filter((row) => !row.hidden).length;
    const message = shown
      ? `${number(shown)} of ${number(rows.length)} models match the filters.`
      : "No model here matches the filters.";
    section.querySelector(".matching").textContent = shown < rows.length ? message : "";
  }
}

function rememberViewInLinks(state) {
  const page = location.pathname.match(/[\w-]+\.html$/)?.[0] ?? "index.html";
  for (const link of all("a.model")) {
    const row = link.closest("tr");
    if (row) state.set("at", row.id);
    else state.delete("at");
    const back = state.size ? `${page}#${state}` : page;
    link.search = back === "index.html" ? "" : new URLSearchParams({ back });
  }
}

bindControls(byId("filters"));
bindTabs();
bindSorting();
onState(filterModels);
onState(rememberViewInLinks);
bindLinks();
