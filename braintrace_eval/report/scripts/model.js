// A model's page on the leaderboard: the report, and a way back to the view that led here.
import { byId } from "./dom.js";
import { startExplorer } from "./explorer.js";

const back = new URLSearchParams(location.search).get("back") ?? "";
if (/^(index|synthetic)\.html(#|$)/.test(back)) byId("back").href = `../${back}`;
startExplorer();
