// This module measures the time that a reader spends on each instance, except while they are away.
import { recall, remember } from "./store.js";

const IDLE_MS = 120_000; // after this long without input, the reader counts as away
const TICK_MS = 1000;

const watch = { id: null, counted: 0, lastInput: 0, isInSight: !document.hidden };

export const secondsOn = (id) => Math.round(10 * (recall(`seconds/${id}`) ?? 0)) / 10;

export const setSeconds = (id, seconds) => remember(`seconds/${id}`, seconds);

function countTime() {
  const now = performance.now();
  const until = Math.min(now, watch.lastInput + IDLE_MS);
  if (watch.id && watch.isInSight && until > watch.counted) {
    setSeconds(watch.id, (recall(`seconds/${watch.id}`) ?? 0) + (until - watch.counted) / 1000);
  }
  Object.assign(watch, { counted: now, isInSight: !document.hidden });
}

/** Count time towards this instance from now on, or stop counting if `id` is null. */
export function timeOn(id) {
  if (id === watch.id) return;
  countTime();
  watch.id = id;
}

for (const kind of ["keydown", "pointerdown", "pointermove", "wheel"]) {
  addEventListener(kind, ({ timeStamp }) => {
    watch.lastInput = timeStamp;
  });
}
document.addEventListener("visibilitychange", countTime);
setInterval(countTime, TICK_MS);
