// This module reads the JSON data that is embedded in the page.
import { byId } from "./dom.js";

export const items = JSON.parse(byId("items").textContent);

export const settings = JSON.parse(byId("settings").textContent);
