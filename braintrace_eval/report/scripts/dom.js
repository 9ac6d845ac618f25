// These are small helpers for the DOM and for text.
// Text from models and users enters a page only through `make`, as text nodes.

export const byId = (id) => document.getElementById(id);

export const all = (selector, within = document) => [...within.querySelectorAll(selector)];

/** Create an element. Children may be nested in lists, and false or empty children are skipped. */
export function make(tag, properties, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children.flat(Infinity).filter(Boolean));
  return element;
}

export const number = (value) => value.toLocaleString("en");

/** Normalise text for comparison: remove case, accents, and typographic quotes and dashes. */
export const plain = (text) =>
  text
    .normalize("NFKD")
    .replace(/\p{M}/gu, "")
    .replace(/[‘’‚′]/g, "'")
    .replace(/[“”„«»]/g, '"')
    .replace(/[‐-―−]/g, "-")
    .replace(/\s+/g, " ")
    .toLowerCase();

/**
 * Return a function that tests whether a `plain` text contains every word and "quoted phrase" of
 * the query, in any order.
 */
export function searcher(query) {
  const found = plain(query ?? "").match(/"[^"]+"|[^\s"]+/g) ?? [];
  const terms = found.map((term) => term.replaceAll('"', ""));
  return (text) => terms.every((term) => text.includes(term));
}

export const letterAt = (position) => String.fromCharCode(65 + position);

export const clamp = (value, low, high) => Math.min(Math.max(value, low), high);
