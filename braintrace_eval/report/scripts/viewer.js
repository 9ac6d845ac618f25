// The review page's images: one large slice, with the other studies at the same level beside it.
import { byId, make } from "./dom.js";

const EDGES = { axial: ["R", "L"], coronal: ["R", "L"], sagittal: ["A", "P"] };
const SCALE_MM = 20;
const ZOOM = 2.5;

// `offset` counts slices from the one that a stack opens on, so that it holds across studies.
const viewing = { item: null, series: "", study: 0, offset: 0, hasOutline: false, isZoomed: false };

const clamp = (value, low, high) => Math.min(Math.max(value, low), high);
const seriesOf = (item) => [...new Set(item.stacks.map((stack) => stack.series))];
const stacksInView = () => viewing.item.stacks.filter((stack) => stack.series === viewing.series);
const indexIn = (stack) => clamp(stack.start + viewing.offset, 0, stack.slices.length - 1);

function stackInView() {
  const stacks = stacksInView();
  return stacks.find((stack) => stack.study === viewing.study) ?? stacks[0];
}

function picture(stack) {
  const [src, isSent, outline, isProjection] = stack.slices[indexIn(stack)];
  const [title, uid] = viewing.item.studies[stack.study];
  const label = (kind, ...text) => make("span", { className: `label ${kind}` }, text);
  const where = isProjection
    ? "maximum projection"
    : `slice ${indexIn(stack) + 1} of ${stack.slices.length}`;
  const images = [make("img", { src, alt: `${title}, ${stack.series}, ${where}` })];
  if (viewing.hasOutline && outline)
    images.push(make("img", { src: outline, alt: "The mask's outline" }));
  return [
    make("div", { className: "frame" }, images),
    label("title", make("b", {}, title), make("br"), uid, make("br"), where),
    isSent ? label("sent", "shown to the model") : label("context", "not shown to the model"),
    label("first", EDGES[stack.plane][0]),
    label("second", EDGES[stack.plane][1]),
    ...(stack.size ? [make("span", { className: "scale" }, `${SCALE_MM} mm`)] : []),
  ];
}

function choice(isChosen, changes, ...content) {
  const onclick = () => changeView(changes);
  return make("button", { type: "button", ariaPressed: String(isChosen), onclick }, content);
}

function drawViewer() {
  const [stack, stacks, screen] = [stackInView(), stacksInView(), byId("picture")];
  const [width, height] = stack.size ?? [1, 1];
  screen.style.setProperty("--aspect", width / height);
  screen.style.setProperty("--share", SCALE_MM / width);
  screen.style.setProperty("--zoom", ZOOM);
  screen.classList.toggle("zoomed", viewing.isZoomed);
  screen.replaceChildren(...picture(stack));
  const thumbnail = (each) => [
    make("img", { src: each.slices[indexIn(each)][0], alt: "" }),
    viewing.item.studies[each.study][0],
  ];
  byId("studies").hidden = stacks.length < 2;
  byId("studies").replaceChildren(
    ...stacks.map((each) => choice(each === stack, { study: each.study }, thumbnail(each))),
  );
  byId("series").replaceChildren(
    ...seriesOf(viewing.item).map((series) =>
      choice(series === viewing.series, { series }, series),
    ),
  );
  byId("slice").max = stack.slices.length - 1;
  byId("slice").value = indexIn(stack);
  byId("slice").disabled = stack.slices.length < 2;
  byId("outline").ariaPressed = String(viewing.hasOutline);
  byId("outline").disabled = !viewing.item.stacks.some(({ slices }) =>
    slices.some(([, , mask]) => mask),
  );
  byId("zoom").ariaPressed = String(viewing.isZoomed);
}

export function changeView(changes) {
  Object.assign(viewing, changes);
  drawViewer();
}

/** The outline and the zoom stay as the reader set them. */
export function viewItem(item) {
  if (item !== viewing.item) changeView({ item, series: seriesOf(item)[0], study: 0, offset: 0 });
}

function goToSlice(index) {
  const stack = stackInView();
  changeView({ offset: clamp(index, 0, stack.slices.length - 1) - stack.start });
}

const stepSlice = (step) => goToSlice(indexIn(stackInView()) + step);

function stepStudy(step) {
  const stacks = stacksInView();
  changeView({
    study: stacks[clamp(stacks.indexOf(stackInView()) + step, 0, stacks.length - 1)].study,
  });
}

function nextSeries() {
  const names = seriesOf(viewing.item);
  changeView({ series: names[(names.indexOf(viewing.series) + 1) % names.length] });
}

export const VIEWER_KEYS = {
  arrowup: () => stepSlice(1),
  arrowdown: () => stepSlice(-1),
  arrowleft: () => stepStudy(-1),
  arrowright: () => stepStudy(1),
  s: nextSeries,
  o: () => changeView({ hasOutline: !viewing.hasOutline }),
  z: () => changeView({ isZoomed: !viewing.isZoomed }),
};

byId("outline").addEventListener("click", VIEWER_KEYS.o);
byId("zoom").addEventListener("click", VIEWER_KEYS.z);
byId("slice").addEventListener("input", ({ target }) => goToSlice(Number(target.value)));
byId("picture").addEventListener("wheel", (event) => {
  event.preventDefault();
  stepSlice(-Math.sign(event.deltaY));
});
byId("picture").addEventListener("pointermove", ({ currentTarget, clientX, clientY }) => {
  const { left, top, width, height } = currentTarget.getBoundingClientRect();
  const [across, down] = [(clientX - left) / width, (clientY - top) / height];
  currentTarget.style.setProperty("--focus", `${100 * across}% ${100 * down}%`);
});
