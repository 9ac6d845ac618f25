// A page's whole state is its address, after the #. So every view can be reloaded, sent and
// gone back to, and whatever shows the state is drawn from here.
import { all, byId } from "./dom.js";

const listeners = [];

export const currentState = () => new URLSearchParams(location.hash.slice(1));

function notify() {
  for (const listener of listeners) listener(currentState());
}

export function onState(listener) {
  listeners.push(listener);
  listener(currentState());
}

/** An empty value removes its key. With `replace`, Back passes over the present view. */
export function changeState(changes, { replace = false } = {}) {
  const state = currentState();
  for (const [key, value] of Object.entries(changes)) {
    if (value) state.set(key, value);
    else state.delete(key);
  }
  history[replace ? "replaceState" : "pushState"](null, "", `#${state}`);
  notify();
}

/** Each control in the form stands for the key of its name. `alsoChange` goes with any of them. */
export function bindControls(form, alsoChange = {}) {
  const controls = all("input, select", form);
  form.addEventListener("input", ({ target }) => {
    const isStillTyping = target.type === "search" && currentState().has(target.name);
    changeState({ ...alsoChange, [target.name]: target.value }, { replace: isStillTyping });
  });
  form.addEventListener("submit", (event) => event.preventDefault());
  form.addEventListener("reset", (event) => {
    event.preventDefault();
    changeState({ ...alsoChange, ...Object.fromEntries(controls.map(({ name }) => [name, ""])) });
  });
  onState((state) => {
    for (const control of controls) {
      const value = state.get(control.name) ?? control.dataset.usual ?? "";
      if (control.value === value) continue;
      // An address may name a value that this page lacks. The control must still show it.
      if (control.options && ![...control.options].some((option) => option.value === value)) {
        control.add(new Option(value, value));
      }
      control.value = value;
    }
  });
}

export function goTo(element) {
  if (!element) return;
  if (element.tagName === "DETAILS") element.open = true;
  if (element.tabIndex < 0) element.tabIndex = -1;
  element.focus({ preventScroll: true });
  element.scrollIntoView();
}

function follow(link) {
  const target = link.hash.slice(1);
  if (target.includes("=")) {
    history.pushState(null, "", link.hash);
    notify();
  } else {
    changeState({ at: target });
  }
  goTo(byId(currentState().get("at")));
}

/**
 * A link within the page names a section, and keeps the state, or gives a whole new state.
 * A click anywhere in a breakdown's row follows its link. `inFocus` may outrank the key `at`.
 */
export function bindLinks(inFocus = () => null) {
  document.addEventListener("click", (event) => {
    const own = 'a[href^="#"]';
    const link =
      event.target.closest(own) ?? event.target.closest(".breakdown tr")?.querySelector(own);
    if (!link || event.ctrlKey || event.metaKey || event.shiftKey) return;
    event.preventDefault();
    follow(link);
  });
  // Back returns to where the reader was, which the browser remembers.
  if (performance.getEntriesByType("navigation")[0]?.type !== "back_forward") {
    goTo(inFocus() ?? byId(currentState().get("at")));
  }
}

addEventListener("hashchange", notify);
// After Back, a browser may put its own remembered values into the controls.
addEventListener("pageshow", notify);
