"use strict";
for (const button of document.querySelectorAll("th button")) {
  button.addEventListener("click", () => {
    const heading = button.parentElement;
    const table = heading.closest("table");
    const column = heading.cellIndex;
    const first = column === 0 ? "ascending" : "descending";
    const second = column === 0 ? "descending" : "ascending";
    const order = heading.getAttribute("aria-sort") === first ? second : first;
    for (const other of table.querySelectorAll("th")) other.removeAttribute("aria-sort");
    heading.setAttribute("aria-sort", order);
    const rows = [...table.tBodies[0].rows].sort((one, other) => {
      const [a, b] = [one, other].map((row) => row.cells[column].dataset.value);
      // An absent figure goes last in either order.
      if (a === "" || b === "") return (a === "") - (b === "");
      return (column === 0 ? a.localeCompare(b) : a - b) * (order === "ascending" ? 1 : -1);
    });
    table.tBodies[0].append(...rows);
  });
}

const filters = document.querySelector(".filters");
filters?.addEventListener("input", () => {
  const query = document.getElementById("search").value.trim().toLowerCase();
  const chosen = [...filters.querySelectorAll("select")].filter((select) => select.value);
  for (const row of document.querySelectorAll("tbody tr")) {
    const fits = chosen.every((select) => row.dataset[select.name] === select.value);
    row.hidden = !fits || !row.cells[0].textContent.toLowerCase().includes(query);
  }
});
