// This module draws the tiles that show who leads on each score, among the filtered models.
import { all, make, number } from "./dom.js";

const MAX_NAMED = 3;

function several(candidates, headline, remark) {
  const names = candidates.slice(0, MAX_NAMED).map((each) => each.querySelector(".leader"));
  const more = candidates.length > MAX_NAMED && `and ${number(candidates.length - MAX_NAMED)} more`;
  return make(
    "div",
    { className: "several" },
    headline,
    make("small", {}, remark),
    names,
    more && make("small", {}, more),
  );
}

/** Draw a tile's leader. Every model whose pending verdicts could put it first shares the tile. */
function standingOf(candidates) {
  const toBeat = Math.max(...candidates.map(({ dataset }) => dataset.least));
  const first = candidates.filter(({ dataset }) => dataset.most >= toBeat);
  if (first.length === 1) return first[0];
  if (first.some(({ dataset }) => dataset.least !== dataset.most)) {
    return several(first, make("b", { className: "pending" }, "pending"), "Possible leaders");
  }
  if (toBeat === 0)
    return make(
      "div",
      {},
      make("b", { className: "muted" }, "0.0%"),
      make("small", {}, "No model scores above zero"),
    );
  return several(first, first[0].querySelector("b"), `${number(first.length)} models tie`);
}

export function showLeaders(fits) {
  for (const tile of all(".leaders .tile")) {
    const everyone = [...tile.querySelector("template").content.cloneNode(true).children];
    const [candidates, place] = [everyone.filter(fits), tile.querySelector(".standing")];
    const why = everyone.length ? "No model matches the filters" : place.dataset.without;
    const isFiltered = candidates.length < everyone.length;
    place.replaceChildren(
      candidates.length
        ? make(
            "div",
            {},
            standingOf(candidates),
            isFiltered && make("small", {}, "Among the models that match the filters"),
          )
        : make("div", {}, make("b", { className: "muted" }, "–"), make("small", {}, why)),
    );
  }
}
