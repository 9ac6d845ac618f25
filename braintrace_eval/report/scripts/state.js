// A page's whole state is its address, after the #. So every view can be reloaded, sent and
// gone back to, and whatever shows the state is drawn from here.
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

/** An empty value removes its key. With `replace`, Back passes over the present view. */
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

/** Each control in the form stands for the key of its name. `alsoChange` gives what goes with it. */
export function bindControls(form, alsoChange = () => ({})) {
  const controls = all("input, select", form);
  form.addEventListener("input", ({ target }) => {
    const isStillTyping = target.type === "search" && currentState().has(target.name);
    changeState({ ...alsoChange(target), [target.name]: target.value }, { replace: isStillTyping });
  });
  form.addEventListener("submit", (event) => event.preventDefault());
  form.addEventListener("reset", (event) => {
    event.preventDefault();
    changeState({
      ...alsoChange(form),
      ...Object.fromEntries(controls.map(({ name }) => [name, ""])),
    });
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
