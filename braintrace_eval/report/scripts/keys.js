// This module handles the keys and clicks that record a decision. It ignores any that come too
// quickly for the person to have seen the item.
import { byId } from "./dom.js";

const MIN_LOOK_MS = 400;
const END_OF_TYPING_MS = 1500;

let lastAttempt = -Infinity;
let lastInput = "";
let typesUntil = -Infinity;

/**
 * Return whether a key press or click came late enough to be deliberate. Each attempt and each
 * typed letter restarts the wait, so a double click or a typed word decides only once.
 */
export function isDeliberateInput(event) {
  const isSoon = event.timeStamp - lastAttempt < MIN_LOOK_MS;
  const isDeliberate = !isSoon && !event.repeat && !(event.detail > 1);
  lastAttempt = event.timeStamp;
  byId("too-quick").hidden = isDeliberate;
  return isDeliberate;
}

/** Return whether a key is part of a phrase, such as "b, increasing", and so is no shortcut. */
function isInAPhrase(event) {
  const { key, timeStamp, target } = event;
  if (key.length > 1 || (timeStamp > typesUntil && !",.:;) ".includes(key))) return false;
  typesUntil = timeStamp + END_OF_TYPING_MS;
  byId("too-quick").hidden = false;
  if (target === document.body) event.preventDefault(); // a space would scroll the item away
  return true;
}

/**
 * Set up the keyboard shortcuts. `actionOf` takes a key's name in lower case and returns its
 * action. Inside a field, the only shortcut is Esc, which leaves the field.
 */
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
    if (isInAPhrase(event)) return;
    const action = actionOf(key);
    if (action) event.preventDefault();
    if (action) byId("too-quick").hidden = true;
    action?.(event);
    if (key.length === 1 && !document.activeElement.matches("textarea")) {
      lastAttempt = event.timeStamp;
    }
  });
  addEventListener("pointerdown", () => {
    lastInput = "pointer";
  });
  // Take the focus off a clicked button, or the space bar and Enter would press it again.
  addEventListener(
    "click",
    ({ detail }) => detail && document.querySelector("button:focus")?.blur(),
  );
  // After a choice with the mouse, the keys should work at once.
  addEventListener("change", ({ target }) => {
    if (lastInput === "pointer" && target.matches("select, [type=range]")) target.blur();
  });
}
