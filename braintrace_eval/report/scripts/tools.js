// This module implements the viewer's tools. Zoom and window apply to every image in view, and each
// slice has its own measuring line.
import { all, byId, clamp } from "./dom.js";

const ZOOM_STEP = 2.5;
const MAX_ZOOM = 8;
const ZOOM_PER_PIXEL = 0.01; // of a pinch
const WINDOW_PER_PIXEL = 0.3; // percent

// Positions are fractions of the image's width and height. `corner` is the top left corner of the
// zoomed image.
const lens = { zoom: 1, corner: [0, 0], isMeasuring: false };
const lines = new Map(); // the two ends of each slice's measuring line

let pointer = null; // the last pointer event, while the pointer is over an image
let drag = null; // the handler for pointer moves, while a button is down

function showLine(pane) {
  const [line, label] = [pane.querySelector(".line"), pane.querySelector(".length")];
  const { slice, widthMm, heightMm } = pane.dataset;
  line.hidden = label.hidden = !lines.has(slice) || !widthMm;
  if (line.hidden) return;
  const [[x, y], end] = lines.get(slice);
  const [across, down] = [(end[0] - x) * widthMm, (end[1] - y) * heightMm];
  const length = Math.hypot(across, down);
  Object.assign(line.style, {
    left: `${100 * x}%`,
    top: `${100 * y}%`,
    width: `${(100 * length) / widthMm}%`,
    rotate: `${Math.atan2(down, across)}rad`,
  });
  label.textContent = `${length.toFixed(1)} mm`;
}

export function applyTools() {
  const { style, classList } = byId("picture");
  const [level, width] = [byId("level").value / 100, byId("width").value / 100];
  for (const channel of all("#window feComponentTransfer > *")) {
    channel.setAttribute("slope", 1 / width);
    channel.setAttribute("intercept", 0.5 - level / width);
  }
  const isWindowed = level !== 0.5 || width !== 1;
  classList.toggle("windowed", isWindowed);
  byId("reset-window").disabled = !isWindowed;
  style.setProperty("--zoom", lens.zoom);
  style.setProperty("--corner", lens.corner.map((share) => `${100 * share}%`).join(" "));
  style.cursor = lens.isMeasuring ? "crosshair" : lens.zoom > 1 ? "grab" : "";
  byId("zoom").ariaPressed = String(lens.zoom > 1);
  byId("measure")?.setAttribute("aria-pressed", lens.isMeasuring);
  all(".pane").forEach(showLine);
}

const paneAt = ({ clientX, clientY }) =>
  document.elementFromPoint(clientX, clientY)?.closest(".pane") ?? all(".pane")[0];

const frameAt = (event) => paneAt(event).querySelector(".frame").getBoundingClientRect();

const placeIn = ({ left, top, width, height }, { clientX, clientY }) => [
  clamp((clientX - left) / width, 0, 1),
  clamp((clientY - top) / height, 0, 1),
];

function moveCorner(by) {
  lens.corner = lens.corner.map((share, axis) => clamp(share + by[axis], 1 - lens.zoom, 0));
  applyTools();
}

/** Set the zoom, keeping the point under the pointer in place. */
function zoomTo(zoom, about) {
  const [before, place] = [lens.zoom, about ? placeIn(frameAt(about), about) : [0.5, 0.5]];
  lens.zoom = clamp(zoom, 1, MAX_ZOOM);
  moveCorner(place.map((share) => share * (before - lens.zoom)));
}

export function zoomByWheel(event) {
  zoomTo(lens.zoom * Math.exp(-clamp(event.deltaY, -25, 25) * ZOOM_PER_PIXEL), event);
}

function resetWindow() {
  for (const slider of [byId("level"), byId("width")]) slider.value = slider.defaultValue;
  applyTools();
}

/** Reset the zoom, window and lines. Settings left from one item could hide the next's finding. */
export function resetTools() {
  Object.assign(lens, { zoom: 1, corner: [0, 0] });
  lines.clear();
  resetWindow();
}

function toggleMeasuring() {
  lens.isMeasuring = !lens.isMeasuring;
  lines.clear();
  applyTools();
}

function dragFrom(start) {
  const [frame, corner] = [frameAt(start), lens.corner];
  const { slice } = paneAt(start).dataset;
  const [level, width] = [byId("level").valueAsNumber, byId("width").valueAsNumber];
  return (now) => {
    const [across, down] = [now.clientX - start.clientX, now.clientY - start.clientY];
    if (start.button === 2) {
      byId("width").value = width + across * WINDOW_PER_PIXEL;
      byId("level").value = level + down * WINDOW_PER_PIXEL;
    } else if (lens.isMeasuring) {
      lines.set(slice, [placeIn(frame, start), placeIn(frame, now)]);
    } else {
      lens.corner = corner;
      moveCorner([(across * lens.zoom) / frame.width, (down * lens.zoom) / frame.height]);
    }
    applyTools();
  };
}

export const TOOL_KEYS = {
  z: () => zoomTo(lens.zoom > 1 ? 1 : ZOOM_STEP, pointer),
  w: resetWindow,
  ...(byId("measure") && { m: toggleMeasuring }),
};

byId("zoom").addEventListener("click", TOOL_KEYS.z);
byId("reset-window").addEventListener("click", resetWindow);
byId("measure")?.addEventListener("click", toggleMeasuring);
for (const id of ["level", "width"]) byId(id).addEventListener("input", applyTools);
byId("picture").addEventListener("contextmenu", (event) => event.preventDefault());
byId("picture").addEventListener("pointerdown", (event) => {
  drag = dragFrom(event);
  byId("picture").setPointerCapture(event.pointerId);
});
byId("picture").addEventListener("lostpointercapture", () => {
  drag = null;
});
byId("picture").addEventListener("pointermove", (event) => {
  pointer = event;
  drag?.(event);
});
byId("picture").addEventListener("pointerleave", () => {
  pointer = null;
});
