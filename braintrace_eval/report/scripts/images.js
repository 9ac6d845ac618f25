// This module draws an instance's images, with the visits side by side in date order. It also says
// in which order the images were sent.
import { settings } from "./data.js";
import { make } from "./dom.js";

// Images fill the panel's width, in as few rows as keep them large.
const ROWS = [1, 2, 3];
const MAX_ACROSS = 6;

function imagesOf(part) {
  return (part.images ?? []).map(([study, studyName, caption, faults, path], index) => ({
    study,
    studyName,
    caption,
    faults,
    path,
    number: index + 1 + (part.earlierImages ?? 0),
  }));
}

function linkedImage(path, alt) {
  const src = path.split("/").map(encodeURIComponent).join("/");
  return make("a", { href: src, target: "_blank" }, make("img", { src, alt }));
}

export function explainMissingImages({ target }) {
  const panel = target.closest(".studies");
  if (!panel?.isConnected) return;
  const folder = make("code", {}, decodeURIComponent(target.getAttribute("src").split("/")[0]));
  const remedy = [
    "Copy it with the page, or run ",
    make("code", {}, "braintrace report"),
    " again.",
  ];
  panel.replaceWith(
    make(
      "p",
      { className: "notice" },
      "The images are missing: this page needs the folder ",
      folder,
      " beside it. ",
      remedy,
    ),
  );
}

function picture(image, wasSent) {
  return make(
    "figure",
    {},
    linkedImage(image.path, `${image.studyName}, ${image.caption}`),
    make(
      "figcaption",
      {},
      wasSent ? [make("b", {}, `${image.number}. `), image.caption] : "Not sent in this step",
      wasSent && image.faults.length && make("em", {}, ` ${image.faults.join(", ")}`),
    ),
  );
}

function studyColumn({ images, wasSent }, rows) {
  const grid = make(
    "div",
    {},
    images.map((image) => picture(image, wasSent)),
  );
  grid.style.setProperty("--columns", Math.ceil(images.length / rows));
  const className = wasSent ? "study" : "unsent";
  return make("div", { className }, make("b", {}, images[0].studyName), grid);
}

/**
 * Draw the images grouped by visit. In a case, a visit that only other steps were shown appears
 * dimmed, in its place in date order.
 */
function studies(item, own) {
  const ofItem = item.parts.flatMap(imagesOf);
  const inTime = [...new Set(ofItem.map((image) => image.study))].sort((a, b) => a - b);
  const groups = inTime.map((study) => {
    const sent = own.filter((image) => image.study === study);
    const images = sent.length ? sent : [ofItem.find((image) => image.study === study)];
    return { images, wasSent: sent.length > 0 };
  });
  const across = (rows) =>
    groups.reduce((sum, { images }) => sum + Math.ceil(images.length / rows), 0);
  const rows = ROWS.find((rows) => across(rows) <= MAX_ACROSS) ?? ROWS.at(-1);
  const panel = make(
    "div",
    { className: "studies", tabIndex: 0, role: "group", ariaLabel: "Visits, oldest first" },
    groups.map((group) => studyColumn(group, rows)),
  );
  panel.style.setProperty("--across", across(rows));
  panel.style.setProperty("--rows", rows);
  return panel;
}

function orderSent(images) {
  const stretches = [];
  for (const { studyName, number } of images) {
    if (stretches.at(-1)?.studyName === studyName) stretches.at(-1).last = number;
    else stretches.push({ studyName, first: number, last: number });
  }
  const inWords = stretches.map(({ studyName, first, last }) =>
    first === last ? `${studyName} (image ${first})` : `${studyName} (images ${first} to ${last})`,
  );
  return make(
    "p",
    { className: "muted" },
    `The model got the images in this order: ${inWords.join("; then ")}.`,
    settings.isRadiological && " The patient's left is on the right of an axial or coronal image.",
  );
}

/** Draw the views that the model requested from the viewer, in order. */
function replay(looks) {
  if (!looks.length)
    return make("p", { className: "muted" }, "The model answered without looking at any slice.");
  const step = ({ caption, path, call, error }, index) => {
    const number = make("b", {}, `${index + 1}. `);
    if (error) return make("div", { className: "bad-call" }, number, call, make("br"), error);
    return make(
      "figure",
      {},
      path && linkedImage(path, caption),
      make("figcaption", {}, number, caption),
    );
  };
  return [
    make(
      "div",
      { className: "studies looks", role: "group", ariaLabel: "The model's views" },
      looks.map(step),
    ),
    make("p", { className: "muted" }, "The model asked for these views, in this order."),
  ];
}

/** Return the images that the model could see. In a conversation, they include earlier steps'. */
function visibleImages(item, part) {
  const steps = part.earlierImages ? item.parts.slice(0, item.parts.indexOf(part)) : [];
  return [...steps, part].flatMap(imagesOf);
}

export function imagesSent(item, part) {
  if (part.looks) return replay(part.looks);
  const images = visibleImages(item, part);
  if (!images.length) return [];
  return [images[0].path && studies(item, images), orderSent(images)];
}
