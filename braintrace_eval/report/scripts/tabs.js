// A `data-tabs="KEY"` element shows one of its panels, and keeps the choice under that state key.
import { all } from "./dom.js";
import { changeState, onState } from "./state.js";

function bindOne(tabs) {
  const key = tabs.dataset.tabs;
  const buttons = all(":scope > .choices button", tabs);
  for (const button of buttons) {
    button.addEventListener("click", () => changeState({ [key]: button.value }));
  }
  onState((state) => {
    const chosen = buttons.find((button) => button.value === state.get(key)) ?? buttons[0];
    for (const button of buttons) button.setAttribute("aria-pressed", button === chosen);
    for (const panel of all(":scope > [data-panel]", tabs)) {
      panel.hidden = panel.dataset.panel !== chosen.value;
    }
  });
}

export function bindTabs() {
  all("[data-tabs]").forEach(bindOne);
}
