// The leaderboard's tiles: who leads on each figure, among the models that pass the filters.
import { all, make, number } from "./dom.js";

const MOST_NAMED = 3;

function several(candidates, headline, remark) {
  const names = candidates.slice(0, MOST_NAMED).map((each) => each.querySelector(".leader"));
  const more =
    candidates.length > MOST_NAMED && `and ${number(candidates.length - MOST_NAMED)} more`;
  return make(
    "div",
    { className: "several" },
    headline,
    make("small", {}, remark),
    names,
    more && make("small", {}, more),
  );
}

/** Anyone whose pending verdicts could still take them to the top shares the tile. */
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
