// This module sorts tables. A table with `data-sorted-by="KEY"` keeps its order under that key of
// the state. The value is a column's name, with a minus sign in front to reverse the order.
import { all } from "./dom.js";
import { changeState, onState } from "./state.js";

const holdsText = (heading) => heading.classList.contains("text");

function sortRows(table, rows, heading, isReversed) {
  const ascends = holdsText(heading) !== isReversed;
  heading.setAttribute("aria-sort", ascends ? "ascending" : "descending");
  const valueIn = (row) => row.cells[heading.cellIndex].dataset.value ?? "";
  const sorted = [...rows].sort((one, other) => {
    const [a, b] = [valueIn(one), valueIn(other)];
    if (a === "" || b === "") return (a === "") - (b === ""); // empty cells always go last
    const order = holdsText(heading) ? a.localeCompare(b, "en", { numeric: true }) : a - b;
    return ascends ? order : -order;
  });
  // Moving a row takes the focus from any link in it.
  if (sorted.some((row, place) => row !== table.tBodies[0].rows[place])) {
    table.tBodies[0].append(...sorted);
  }
}

function makeSortable(table) {
  const { sortedBy: key, usualOrder } = table.dataset;
  const headings = all("th[data-column]", table);
  const rows = [...table.tBodies[0].rows];
  const headingOf = (order) =>
    headings.find(({ dataset }) => [dataset.column, `-${dataset.column}`].includes(order));
  let order = usualOrder;
  for (const heading of headings) {
    const { column } = heading.dataset;
    heading.querySelector("button").addEventListener("click", () => {
      changeState({ [key]: order === column ? `-${column}` : column });
    });
  }
  onState((state) => {
    order = headingOf(state.get(key)) ? state.get(key) : usualOrder;
    for (const heading of headings) heading.removeAttribute("aria-sort");
    if (order) sortRows(table, rows, headingOf(order), order.startsWith("-"));
    else if (rows.some((row, at) => row.sectionRowIndex !== at)) table.tBodies[0].append(...rows);
  });
}

export function bindSorting() {
  all("table[data-sorted-by]").forEach(makeSortable);
}
