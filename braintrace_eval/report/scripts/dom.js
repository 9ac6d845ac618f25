// Text from models and users only ever enters a page through `make`, as text nodes.

export const byId = (id) => document.getElementById(id);

export const all = (selector, within = document) => [...within.querySelectorAll(selector)];

/** An element. Children may be nested in lists, and those that are false or empty are left out. */
export function make(tag, properties, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children.flat(Infinity).filter(Boolean));
  return element;
}

export const number = (value) => value.toLocaleString("en");

/** Whether the text holds every word of the query, in any order and letter case. */
export function searcher(query) {
  const words = (query ?? "").toLowerCase().split(/\s+/).filter(Boolean);
  return (text) => words.every((word) => text.includes(word));
}
