import { startExplorer } from "./explorer.js";

startExplorer();
