// Keys and clicks that decide. None may fall on something that nobody has seen.
import { byId } from "./dom.js";

const SHORTEST_LOOK_MS = 400;

let lastAttempt = -Infinity;
let lastInput = "";

/** Each attempt and each letter starts the wait again, so a double click or a word decides once. */
export function hadALook(event) {
  const isSoon = event.timeStamp - lastAttempt < SHORTEST_LOOK_MS;
  const isDeliberate = !isSoon && !event.repeat && !(event.detail > 1);
  lastAttempt = event.timeStamp;
  byId("too-quick").hidden = isDeliberate;
  return isDeliberate;
}

/** `actionOf` gives what a key does, by its name in lower case. Only Esc leaves a field. */
export function bindKeys(actionOf) {
  addEventListener("keydown", (event) => {
    const { target } = event;
    const key = event.key.toLowerCase();
    lastInput = "key";
    if (key === "enter" && event.repeat && target.matches("button")) event.preventDefault();
    if (document.querySelector("dialog[open]")) return;
    if (target.matches("textarea, select, input:not([type=range])")) {
      if (key !== "escape" || event.isComposing) return;
      event.preventDefault();
      target.blur();
      return;
    }
    const movesASlider = target.matches("[type=range]") && key.startsWith("arrow");
    if (movesASlider || event.ctrlKey || event.metaKey || event.altKey) return;
    const action = actionOf(key);
    if (action) event.preventDefault();
    action?.(event);
    if (key.length === 1 && !document.activeElement.matches("textarea")) {
      lastAttempt = event.timeStamp;
    }
  });
  addEventListener("pointerdown", () => {
    lastInput = "pointer";
  });
  // Or the next space bar would press that button again.
  addEventListener(
    "click",
    ({ target, detail }) => detail && target.closest("#work button")?.blur(),
  );
  // After a choice with the mouse, the keys should work at once.
  addEventListener("change", ({ target }) => {
    if (lastInput === "pointer" && target.matches("select, [type=range]")) target.blur();
  });
}
