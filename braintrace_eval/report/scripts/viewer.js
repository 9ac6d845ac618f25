// This module shows one item's images: a large slice, beside the same level at the other visits.
import { byId, clamp, make } from "./dom.js";
import { applyTools, resetTools, TOOL_KEYS, zoomByWheel } from "./tools.js";

const EDGES = { axial: ["R", "L"], coronal: ["R", "L"], sagittal: ["A", "P"] };
const SCALE_MM = 20;
// A trackpad sends many small wheel events, and continues after the fingers lift.
const WHEEL = { pixelsPerSlice: 100, msPerSlice: 70, msOfAPause: 250 };

// `offset` counts slices from a stack's starting slice, so that it applies to every visit.
const viewing = { item: null, series: "", study: 0, offset: 0, hasOutline: false, isSplit: false };
const wheel = { pixels: 0, turned: -Infinity, stepped: -Infinity };
const seen = new Set(); // the slices of this item that have been opened

const seriesOf = (item) => [...new Set(item.stacks.map((stack) => stack.series))];
const stacksInView = () => viewing.item.stacks.filter((stack) => stack.series === viewing.series);
const indexIn = (stack) => clamp(stack.start + viewing.offset, 0, stack.slices.length - 1);

function stackInView() {
  const stacks = stacksInView();
  return stacks.find((stack) => stack.study === viewing.study) ?? stacks[0];
}

export const isImageMissing = () => !byId("no-images").hidden;

function showMissing({ target }) {
  if (target.isConnected) byId("no-images").hidden = false;
}

function pane(stack) {
  const [src, isSent, outline, caption] = stack.slices[indexIn(stack)];
  const [title, uid] = viewing.item.studies[stack.study];
  const [width, height] = stack.size ?? [1, 1];
  const label = (kind, ...text) => make("span", { className: `label ${kind}` }, text);
  const where = caption || `slice ${indexIn(stack) + 1} of ${stack.slices.length}`;
  const alt = `${title}, ${stack.series}, ${where}`;
  const element = make(
    "div",
    { className: "pane" },
    make(
      "div",
      { className: "frame" },
      make("img", { className: "slice", src, alt, draggable: false, onerror: showMissing }),
      viewing.hasOutline && outline && make("img", { src: outline, alt: "The mask's outline" }),
      make("i", { className: "line" }),
    ),
    label("title", title && make("b", {}, title), uid && make("span", {}, uid), where),
    isSent === 1 && label("sent", "shown to the model"),
    isSent === 0 && label("context", "not shown to the model"),
    stack.plane && [label("first", EDGES[stack.plane][0]), label("second", EDGES[stack.plane][1])],
    stack.size && make("span", { className: "scale" }, `${SCALE_MM} mm`),
    label("length"),
  );
  element.dataset.slice = [stack.study, stack.series, indexIn(stack)];
  if (stack.size) Object.assign(element.dataset, { widthMm: width, heightMm: height });
  element.style.setProperty("--aspect", width / height);
  element.style.setProperty("--share", SCALE_MM / width);
  seen.add(stack.slices[indexIn(stack)]);
  return element;
}

function choice(isChosen, changes, ...content) {
  const onclick = () => changeView(changes);
  return make("button", { type: "button", ariaPressed: String(isChosen), onclick }, content);
}

/** Return a thumbnail for each visit or, if there is only one visit, for each slice. */
function thumbnails(stack, stacks) {
  const small = ([src]) => make("img", { src, alt: "" });
  if (stacks.length > 1) {
    return stacks.map((each) =>
      choice(
        each === stack,
        { study: each.study },
        small(each.slices[indexIn(each)]),
        viewing.item.studies[each.study][0],
      ),
    );
  }
  return stack.slices.map((slice, index) =>
    choice(index === indexIn(stack), { offset: index - stack.start }, small(slice), `${index + 1}`),
  );
}

function showUnseen() {
  const slices = viewing.item.stacks.flatMap((stack) => stack.slices);
  const given = slices.filter(([, isSent]) => isSent !== 0);
  const opened = given.filter((slice) => seen.has(slice)).length;
  byId("seen").textContent = `You have opened ${opened} of the model's ${given.length} images`;
  byId("seen").className = opened < given.length ? "pending" : "muted";
  byId("seen").hidden = given.length < 2;
}

function drawViewer() {
  const [stack, stacks] = [stackInView(), stacksInView()];
  const panes = (viewing.isSplit ? stacks : [stack]).map(pane);
  const small = panes.length > 1 ? [] : thumbnails(stack, stacks);
  byId("picture").style.setProperty("--columns", Math.ceil(Math.sqrt(panes.length)));
  byId("picture").replaceChildren(...panes);
  byId("studies").hidden = small.length < 2;
  byId("studies").classList.toggle("many", small.length > 4);
  byId("studies").replaceChildren(...small);
  byId("series").replaceChildren(
    ...seriesOf(viewing.item)
      .filter(Boolean)
      .map((series) => choice(series === viewing.series, { series }, series)),
  );
  byId("slice").max = stack.slices.length - 1;
  byId("slice").value = indexIn(stack);
  byId("slice").disabled = stack.slices.length < 2;
  byId("split").ariaPressed = String(panes.length > 1);
  byId("split").disabled = stacks.length < 2;
  if (byId("outline")) {
    byId("outline").ariaPressed = String(viewing.hasOutline);
    byId("outline").disabled = !stacks.some(({ slices }) => slices.some(([, , mask]) => mask));
  }
  showUnseen();
  applyTools();
}

export function changeView(changes) {
  Object.assign(viewing, changes);
  drawViewer();
}

/** Show an item's images. The outline and the layout stay as the reader set them. */
export function viewItem(item) {
  if (item === viewing.item) return;
  seen.clear();
  byId("no-images").hidden = true;
  resetTools();
  changeView({ item, series: seriesOf(item)[0], study: 0, offset: 0 });
}

function goToSlice(index) {
  const stack = stackInView();
  changeView({ offset: clamp(index, 0, stack.slices.length - 1) - stack.start });
}

const stepSlice = (step) => goToSlice(indexIn(stackInView()) + step);

function stepStudy(step) {
  const stacks = stacksInView();
  if (stacks.length < 2) return stepSlice(step);
  changeView({
    study: stacks[clamp(stacks.indexOf(stackInView()) + step, 0, stacks.length - 1)].study,
  });
}

function nextSeries() {
  const names = seriesOf(viewing.item);
  changeView({ series: names[(names.indexOf(viewing.series) + 1) % names.length] });
}

/**
 * Step through slices with the wheel. The first event after a pause moves one slice, and later
 * events must add up to a whole notch.
 */
function turnWheel(event) {
  const { deltaMode, deltaX, deltaY, timeStamp } = event;
  if (Math.abs(deltaY) <= Math.abs(deltaX)) return;
  event.preventDefault();
  if (event.ctrlKey) return zoomByWheel(event); // a pinch also arrives as Ctrl and the wheel
  const isANotch = deltaMode !== 0 || timeStamp - wheel.turned > WHEEL.msOfAPause;
  wheel.turned = timeStamp;
  wheel.pixels = isANotch ? Math.sign(deltaY) * WHEEL.pixelsPerSlice : wheel.pixels + deltaY;
  if (Math.abs(wheel.pixels) < WHEEL.pixelsPerSlice) return;
  if (timeStamp - wheel.stepped < WHEEL.msPerSlice) return;
  stepSlice(-Math.sign(wheel.pixels));
  Object.assign(wheel, { pixels: 0, stepped: timeStamp });
}

export const VIEWER_KEYS = {
  arrowup: () => stepSlice(1),
  arrowdown: () => stepSlice(-1),
  arrowleft: () => stepStudy(-1),
  arrowright: () => stepStudy(1),
  s: nextSeries,
  v: () => changeView({ isSplit: !viewing.isSplit }),
  o: () => changeView({ hasOutline: !viewing.hasOutline }),
  ...TOOL_KEYS,
};

byId("outline")?.addEventListener("click", VIEWER_KEYS.o);
byId("split").addEventListener("click", VIEWER_KEYS.v);
byId("slice").addEventListener("input", ({ target }) => goToSlice(Number(target.value)));
byId("picture").addEventListener("wheel", turnWheel, { passive: false });
