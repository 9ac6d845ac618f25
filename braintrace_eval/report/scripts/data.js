// What `explorer.py` put in the page.
import { byId } from "./dom.js";

/** Each has `parts`: one instance, or a case's steps. A part has one verdict for each run. */
export const items = JSON.parse(byId("items").textContent);

export const settings = JSON.parse(byId("settings").textContent);
