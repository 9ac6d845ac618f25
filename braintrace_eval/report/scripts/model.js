// This script runs a model's leaderboard page: its report, and a link back to the previous view.
import { byId } from "./dom.js";
import { startExplorer } from "./explorer.js";

const back = new URLSearchParams(location.search).get("back") ?? "";
if (/^[\w-]+\.html(#|$)/.test(back)) byId("back").href = `../${back}`;
startExplorer();
