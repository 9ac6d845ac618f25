// This module handles links within a page, and scrolls to the correct place when the URL changes.
import { all, byId } from "./dom.js";
import { changeState, currentState } from "./state.js";

const LINK = "a[href]:not(.item a)";
const OWN_LINK = 'a[href^="#"]';

export function goTo(element) {
  if (!element) return;
  if (element.tagName === "DETAILS") element.open = true;
  if (element.tabIndex < 0) element.tabIndex = -1;
  element.focus({ preventScroll: true });
  element.scrollIntoView();
}

/**
 * Follow a link within the page. The link either names a section, or gives filters that replace the
 * current filters. The rest of the state is kept.
 */
function follow(link) {
  const target = link.hash.slice(1);
  const filters = [...all("#filters [name]").map(({ name }) => name), "open", "page"];
  const cleared = filters.map((key) => [key, ""]);
  const changes = target.includes("=")
    ? [...cleared, ...new URLSearchParams(target)]
    : [["at", target]];
  changeState(Object.fromEntries(changes));
  goTo(byId(currentState().get("at")));
}

/**
 * Scroll to the link that the reader left by, or else to the open item or the named section.
 * `openItem` returns the element that the state has opened, if any.
 */
function land(openItem, isReturn) {
  const leftBy = all(LINK)[history.state?.leftBy];
  if (isReturn && leftBy) {
    leftBy.focus({ preventScroll: true });
    leftBy.scrollIntoView({ block: "center" });
    history.replaceState({}, "");
  } else if (openItem() || !isReturn) {
    goTo(openItem() ?? byId(currentState().get("at")));
  }
}

/**
 * Scroll a focused cell out from under a table's pinned first column. Browsers treat such a cell as
 * visible, and do not scroll it themselves.
 */
function uncover({ target }) {
  const cell = target.closest?.(".scroll tr > :not(:first-child)");
  if (!cell || !target.matches(":focus-visible")) return;
  const pinned = cell.parentElement.firstElementChild.getBoundingClientRect();
  const covered = pinned.right - cell.getBoundingClientRect().left;
  if (covered > 0) cell.closest(".scroll").scrollLeft -= covered;
}

export function bindLinks(openItem = () => null) {
  document.addEventListener("focusin", uncover);
  document.addEventListener("click", (event) => {
    const row = event.target.closest(".breakdown tr");
    const link = event.target.closest("a[href]") ?? row?.querySelector(OWN_LINK);
    if (!link || event.ctrlKey || event.metaKey || event.shiftKey) return;
    history.replaceState({ leftBy: all(LINK).indexOf(link) }, "");
    if (!link.matches(OWN_LINK)) return;
    event.preventDefault();
    follow(link);
  });
  // Only a typed or pasted URL has no history state. Let the browser scroll first.
  addEventListener("hashchange", () =>
    requestAnimationFrame(() => land(openItem, history.state !== null)),
  );
  land(openItem, performance.getEntriesByType("navigation")[0]?.type === "back_forward");
}
