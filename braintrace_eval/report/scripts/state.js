// A page's whole state is the part of its URL after the #. So every view can be reloaded, shared or
// reached with Back. Everything that shows the state reads it from this module.
import { all } from "./dom.js";

const listeners = [];

export const currentState = () => new URLSearchParams(location.hash.slice(1));

function notify() {
  for (const listener of listeners) listener(currentState());
}

export function onState(listener) {
  listeners.push(listener);
  listener(currentState());
}

/**
 * Update the state. An empty value removes its key. With `replace`, Back skips the current view.
 */
export function changeState(changes, { replace = false } = {}) {
  const state = currentState();
  state.delete("at"); // the reader has moved on from the section that a link led to
  for (const [key, value] of Object.entries(changes)) {
    if (value) state.set(key, value);
    else state.delete(key);
  }
  history[replace ? "replaceState" : "pushState"]({}, "", `#${state}`);
  notify();
}

/**
 * Link each control in a form to the state key of the same name. `alsoChange` returns any other
 * changes to make when a control changes.
 */
export function bindControls(form, alsoChange = () => ({})) {
  const controls = all("input, select", form);
  form.addEventListener("input", ({ target }) => {
    const isStillTyping = target.type === "search" && currentState().has(target.name);
    changeState({ ...alsoChange(target), [target.name]: target.value }, { replace: isStillTyping });
  });
  form.addEventListener("submit", (event) => event.preventDefault());
  form.addEventListener("reset", (event) => {
    event.preventDefault();
    const filters = controls.filter(({ name }) => !["a", "b"].includes(name)); // not the two runs
    changeState({ ...alsoChange(form), ...Object.fromEntries(filters.map((f) => [f.name, ""])) });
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

addEventListener("hashchange", notify);
// After Back, a browser may put its own remembered values into the controls.
addEventListener("pageshow", notify);
