// This module lists what gave no question. A patient's list is drawn when it is first opened.
import { all, byId, make } from "./dom.js";

function excludedLesion([about, reason, picture]) {
  return make(
    "figure",
    {},
    make("img", { src: picture, alt: about, loading: "lazy" }),
    make("figcaption", {}, make("b", {}, `No question: ${reason}.`), make("br"), about),
  );
}

export function bindExcluded() {
  const exclusions = JSON.parse(byId("exclusions").textContent);
  for (const details of all("[data-excluded]")) {
    const { visits, lesions } = exclusions[details.dataset.excluded];
    const notes = () => visits.map((note) => make("p", {}, note));
    const draw = () => details.append(...notes(), make("div", {}, lesions.map(excludedLesion)));
    details.addEventListener("toggle", draw, { once: true });
  }
  byId("to-excluded")?.addEventListener("click", () => byId("excluded").scrollIntoView());
}
