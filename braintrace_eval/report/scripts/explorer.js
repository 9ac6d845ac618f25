import { byId, make } from "./dom.js";

const PAGE = 30;
const items = JSON.parse(document.getElementById("items").textContent);

const section = (title, ...content) => [make("h4", {}, title), ...content];
const prose = (text) => make("p", { className: "prose" }, text);
const words = (name) => name.replaceAll("_", " ");

function outcomeOf(item) {
  return ["failed", "pending", "passed"].find((o) => item.parts.some((part) => part.outcome === o));
}

function problemsOf(part) {
  const errors = part.audit ? part.audit.findings.critical_errors.map((error) => error.type) : [];
  const unparsed = part.status === "scored" && part.options.length && part.parsed === null;
  return [...errors, part.status !== "scored" && part.status, part.cutOff && "cut_off", unparsed && "unparsed"];
}

const FILTERS = {
  Track: (item) => [item.track],
  Level: (item) => [item.level],
  Template: (item) => [item.template],
  Kind: (item) => [item.kind],
  Outcome: (item) => [outcomeOf(item)],
  Problem: (item) => item.parts.flatMap(problemsOf),
};

function images(part) {
  const studies = new Map();
  for (const [study, number, caption, path] of [...part.images].sort((a, b) => a[0] - b[0])) {
    const src = path.split("/").map(encodeURIComponent).join("/");
    const link = make("a", { href: src, target: "_blank" }, make("img", { src, alt: caption }));
    if (!studies.has(study)) studies.set(study, make("div", { className: "study" }));
    studies.get(study).append(make("figure", {}, link, make("figcaption", {}, `${number}. ${caption}`)));
  }
  return make("div", { className: "studies" }, [...studies.values()]);
}

function findings(audit) {
  const line = (good, ...texts) =>
    make("li", {}, make("span", { className: good ? "passed" : "failed" }, good ? "✓ " : "✗ "),
      texts.filter(Boolean).join(": "));
  const found = audit.findings;
  const gates = { F: "facts", S: "slots", E: "no critical error", U: "no material claim" };
  const held = Object.entries(gates).filter(([gate]) => audit[gate] !== null)
    .map(([gate, name]) => `${name} ${audit[gate] ? "✓" : "✗"}`);
  return section("Judge's findings",
    make("p", { className: "muted" }, [...held, audit.quality && `quality ${audit.quality} of 5`].filter(Boolean).join(" · ")),
    make("ul", {},
      found.required_fact_results.map((r) => line(r.met, "Fact", r.fact, r.issue)),
      found.slot_results.map((r) => line(r.criterion_met, `Slot ${r.slot_name}`, r.issue)),
      found.critical_errors.map((e) => line(false, words(e.type), e.description)),
      found.unsupported_claims.map((c) => line(!c.material, c.material ? "Unsupported, material" : "Unsupported", c.claim))),
    found.reasoning && prose(found.reasoning));
}

function answer(part) {
  const remarks = [part.status !== "scored" && words(part.status), part.note, part.cutOff && "cut off"];
  if (part.options.length && part.answer !== null) remarks.push(`parsed choice: ${part.parsed ?? "none"}`);
  return section("Answer", part.answer !== null && prose(part.answer || "(empty)"),
    make("p", { className: "muted" }, remarks.filter(Boolean).join(" · ")));
}

function details(part, index) {
  const asked = part.prompt ?? [part.question, ...part.options.map((o, n) => `${String.fromCharCode(65 + n)}) ${o}`)].join("\n");
  return make("div", { className: "part" },
    make("h3", {}, part.step && `${index + 1}. ${part.step} `,
      part.step && part.outcome && make("span", { className: part.outcome }, `${part.outcome} `),
      make("small", {}, part.id)),
    part.images?.length && images(part),
    make("div", { className: "panels" },
      make("div", {}, section(part.prompt ? "Prompt" : "Question", make("pre", {}, asked)),
        section("Reference", prose(part.reference)), part.quote && section("Evidence", prose(part.quote))),
      part.outcome && make("div", {}, answer(part), part.audit && findings(part.audit))));
}

function row(item) {
  const outcome = outcomeOf(item);
  const passed = item.parts.filter((part) => part.outcome === "passed").length;
  const label = outcome && item.parts.length > 1 ? `${passed}/${item.parts.length} steps` : outcome;
  const element = make("details", { className: "card item" }, make("summary", {},
    make("span", { className: outcome ?? "muted" }, label ?? words(item.kind)),
    make("span", { className: "muted" }, `${item.track} · ${item.template}`),
    make("span", {}, item.parts[0].question)));
  // Its images are only fetched once it is opened.
  element.addEventListener("toggle", () => element.append(...item.parts.map(details)), { once: true });
  return element;
}

const selects = [];
let matching = [];

function showMore() {
  const shown = byId("explorer").childElementCount;
  byId("explorer").append(...matching.slice(shown, shown + PAGE).map(row));
  byId("more").hidden = shown + PAGE >= matching.length;
}

function textOf(item) {
  item.text ??= item.parts.flatMap((p) => [p.id, p.question, p.answer, p.reference]).join("\n").toLowerCase();
  return item.text;
}

function refresh() {
  const query = byId("search").value.trim().toLowerCase();
  matching = items.filter((item) =>
    selects.every(([select, valuesOf]) => !select.value || valuesOf(item).includes(select.value)) &&
    (!query || textOf(item).includes(query)));
  byId("count").textContent = `${matching.length.toLocaleString("en")} of ${items.length.toLocaleString("en")} items`;
  byId("explorer").replaceChildren();
  showMore();
}

export function startExplorer() {
for (const [name, valuesOf] of Object.entries(FILTERS)) {
  const values = [...new Set(items.flatMap(valuesOf))].filter(Boolean).sort();
  if (!values.length) continue;
  const select = make("select", { name: name.toLowerCase(), onchange: refresh },
    make("option", { value: "" }, "all"), values.map((value) => make("option", { value }, words(value))));
  selects.push([select, valuesOf]);
  byId("filters").append(make("label", {}, name, select));
}
byId("search").addEventListener("input", refresh);
byId("more").addEventListener("click", showMore);
refresh();
}
