// An instance's images: the studies side by side in time, and the order in which they were sent.
import { make } from "./dom.js";

const MOST_ROWS = 3;

function imagesOf(part) {
  return (part.images ?? []).map(([study, studyName, caption, faults, path], index) => ({
    study,
    studyName,
    caption,
    faults,
    path,
    number: index + 1,
  }));
}

function picture(image, wasSent) {
  const src = image.path.split("/").map(encodeURIComponent).join("/");
  const alt = `${image.studyName}, ${image.caption}`;
  return make(
    "figure",
    {},
    make("a", { href: src, target: "_blank" }, make("img", { src, alt })),
    make(
      "figcaption",
      {},
      wasSent ? [make("b", {}, `${image.number}. `), image.caption] : "Not sent in this step",
      wasSent && image.faults.length && make("em", {}, ` ${image.faults.join(", ")}`),
    ),
  );
}

function studyColumn(images, wasSent, isAlone) {
  const grid = make(
    "div",
    { className: isAlone ? "alone" : "" },
    images.map((image) => picture(image, wasSent)),
  );
  grid.style.setProperty("--rows", Math.min(images.length, MOST_ROWS));
  const className = wasSent ? "study" : "unsent";
  return make("div", { className }, make("b", {}, images[0].studyName), grid);
}

/** In a case, a study that only other steps were shown keeps its place in time, dimmed. */
function studies(item, part) {
  const own = imagesOf(part);
  const ofItem = item.parts.flatMap(imagesOf);
  const inTime = [...new Set(ofItem.map((image) => image.study))].sort((a, b) => a - b);
  const columns = inTime.map((study) => {
    const sent = own.filter((image) => image.study === study);
    const shown = sent.length ? sent : [ofItem.find((image) => image.study === study)];
    return studyColumn(shown, sent.length > 0, inTime.length === 1);
  });
  return make(
    "div",
    { className: "studies", tabIndex: 0, role: "group", ariaLabel: "Studies, oldest first" },
    columns,
  );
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
  );
}

export function imagesSent(item, part) {
  const images = imagesOf(part);
  if (!images.length) return [];
  return [images[0].path && studies(item, part), orderSent(images)];
}
