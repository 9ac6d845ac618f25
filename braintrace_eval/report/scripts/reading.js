// This script runs the reading page, which shows one instance at a time in a fixed order. The page
// holds no correct answers.
import { items, settings } from "./data.js";
import { byId, letterAt, make, number } from "./dom.js";
import { bindKeys, isDeliberateInput } from "./keys.js";
import { bindSaving, showSaving } from "./saving.js";
import { secondsOn, setSeconds, timeOn } from "./stopwatch.js";
import {
  entryOf,
  isInAFile,
  onOtherTab,
  person,
  putEntry,
  recall,
  remember,
  timeAfter,
} from "./store.js";
import { isImageMissing, VIEWER_KEYS, viewItem } from "./viewer.js";

let place = 0; // the current instance's index; one past the last is the closing screen
let drawnFor = "";

const answered = () => items.filter(({ id }) => entryOf(id));

/**
 * Return the index of the first unanswered instance, which the reader cannot go past. Skipping
 * would base a reader's score on only the questions that they liked.
 */
function furthest() {
  const first = items.findIndex(({ id }) => !entryOf(id));
  return first < 0 ? items.length : first;
}

const hasLaterStep = ({ step }) => Boolean(step) && step[0] < step[1];

/**
 * Return whether an answer can no longer be changed. A later case step can reveal the answer to an
 * earlier step, and a model answers without that help.
 */
const isFinal = (item) => Boolean(entryOf(item.id)) && hasLaterStep(item);

const draftOf = ({ id }) => recall(`draft/${id}`)?.trim() ?? "";

/** Return whether the reader has edited the text of a recorded answer. */
const isCorrected = (item) =>
  !isFinal(item) && Boolean(draftOf(item)) && draftOf(item) !== entryOf(item.id).answer;

function record(item, given) {
  putEntry(item.id, { answer: given, decided: timeAfter(entryOf(item.id)?.decided) });
  remember(`draft/${item.id}`, null);
}

/** Record the edits to answered questions, even if the reader did not press Answer again. */
function keepCorrections() {
  for (const item of answered().filter(isCorrected)) record(item, draftOf(item));
}

function showQuestion(item) {
  const option = (text, position) =>
    make(
      "button",
      { type: "button", onclick: (event) => answer(letterAt(position), event) },
      make("kbd", {}, letterAt(position)),
      text,
    );
  byId("step").textContent = item.step ? `Step ${item.step.join(" of ")} of one case` : "";
  byId("question").textContent = item.question;
  byId("options").replaceChildren(...item.options.map(option));
  byId("notes").replaceChildren(...item.notes.map((note) => make("p", {}, note)));
  byId("writing").hidden = item.options.length > 0;
  byId("not-shown-key").hidden = !item.options.length;
  byId("written").value = recall(`draft/${item.id}`) ?? "";
  if (!draftOf(item) || isFinal(item)) byId("written").value = entryOf(item.id)?.answer ?? "";
  byId("item").scrollTop = 0;
}

function showAnswer(item) {
  const entry = entryOf(item.id);
  [...byId("options").children].forEach((button, position) => {
    button.ariaPressed = String(entry?.answer === letterAt(position));
  });
  byId("not-shown").ariaPressed = String(entry?.answer === null);
  byId("answering").disabled = isFinal(item);
  const hasText = !item.options.length && Boolean(byId("written").value.trim());
  byId("submit").disabled = !hasText;
  byId("not-shown").disabled = hasText; // it would discard the text
  byId("empty-first").hidden = !hasText || isFinal(item);
  byId("once-only").hidden = !hasLaterStep(item) || isFinal(item);
  byId("is-final").hidden = !isFinal(item);
}

function showReading() {
  const [item, done] = [items[place], answered()];
  const hasBegun = Boolean(recall("has begun"));
  byId("left").textContent = `${number(done.length)} of ${number(items.length)} answered`;
  showSaving(done.filter((item) => !isInAFile(item.id) || isCorrected(item)).length);
  byId("save").disabled = !done.length;
  byId("begin").hidden = hasBegun;
  byId("work").hidden = !hasBegun || !item;
  byId("finished").hidden = !hasBegun || Boolean(item);
  timeOn(hasBegun && item && !isFinal(item) ? item.id : null);
  if (!hasBegun || !item) return;
  if (drawnFor !== `${person().id} ${place}`) showQuestion(item);
  drawnFor = `${person().id} ${place}`;
  byId("position").textContent = `Question ${number(place + 1)} of ${number(items.length)}`;
  byId("previous").disabled = place === 0;
  byId("next").disabled = place >= furthest();
  showAnswer(item);
  viewItem(item);
}

function goTo(position) {
  keepCorrections();
  place = Math.max(0, Math.min(position, furthest()));
  remember("place", place);
  showReading();
}

/** Go to the stored position, which another tab or a change of person may have moved. */
function resume() {
  place = Math.min(recall("place") ?? 0, furthest());
  showReading();
}

/** Record an answer and move on. `given` is a letter, a text, or null for "not shown". */
function answer(given, event) {
  const item = items[place];
  if (isFinal(item) || !isDeliberateInput(event)) return;
  if (isImageMissing()) {
    byId("last").textContent = "A question whose images are missing cannot be answered.";
    return;
  }
  const warning = "Answer that the images do not show it? Within a case, this answer is final.";
  if (given === null && hasLaterStep(item) && !confirm(warning)) return;
  record(item, given);
  const said =
    given === null ? "with “not shown”" : item.options.length ? `with ${given}` : "in writing";
  byId("last").textContent = `You answered question ${number(place + 1)} ${said}.`;
  document.activeElement?.blur();
  goTo(place + 1);
}

function submitWritten(event) {
  const text = byId("written").value.trim();
  if (text) answer(text, event);
}

function answersFile() {
  keepCorrections();
  const begun = items[furthest()];
  const leftOut =
    begun && draftOf(begun)
      ? `It does not include what you typed for question ${number(furthest() + 1)}, because you have not pressed Answer.`
      : "";
  const answers = answered().map(({ id, fingerprint }) => {
    const { answer, decided } = entryOf(id);
    return { id, fingerprint, answer, seconds: secondsOn(id), decided };
  });
  const { id: browser, name: reader } = person();
  const content = { ...settings.aboutTheFile, reader, browser, answers };
  return {
    stem: "answers",
    suffix: "json",
    text: `${JSON.stringify(content, null, 1)}\n`,
    leftOut,
  };
}

/** Load answers from a saved file. If a question has two answers, the later one is kept. */
async function openAnswers(file) {
  const content = await file
    .text()
    .then(JSON.parse)
    .catch(() => null);
  if (content?.reading !== settings.aboutTheFile.reading) {
    return `${file.name} is not a file of answers to these questions.`;
  }
  if (content.reader !== person().name) {
    return `These are the answers of “${content.reader}”. If they are yours, enter that name first.`;
  }
  keepCorrections();
  for (const { id, answer, seconds, decided } of content.answers) {
    if (entryOf(id)?.decided >= decided) continue;
    putEntry(id, { answer, decided });
    remember(`draft/${id}`, null);
    setSeconds(id, seconds);
  }
  remember("has begun", true);
  drawnFor = "";
  goTo(items.length);
  scrollTo(0, 0);
  const read = content.answers.length;
  return `${number(read)} ${read === 1 ? "answer was" : "answers were"} read from ${file.name}.`;
}

/** Return the action for a key. No key changes an answer, so going back is always safe. */
function actionOf(key) {
  const item = items[place];
  if (byId("work").hidden) return null;
  const answerWith = (given) => (event) => {
    if (!entryOf(item.id)) return answer(given, event);
    byId("last").textContent = "To change an answer, click the new one.";
  };
  const letter = item.options.map((_, at) => letterAt(at)).find((it) => it.toLowerCase() === key);
  if (letter) return answerWith(letter);
  const isOnNothing = document.activeElement === document.body;
  const own = {
    x: item.options.length ? answerWith(null) : null,
    enter: isOnNothing && !item.options.length ? () => byId("written").focus() : null,
    p: () => goTo(place - 1),
    n: () => goTo(place + 1),
  };
  return own[key] ?? VIEWER_KEYS[key];
}

byId("start").addEventListener("click", () => {
  byId("name-first").hidden = Boolean(person().name);
  if (!person().name) return byId("person").focus();
  remember("has begun", true);
  showReading();
  scrollTo(0, 0);
});
byId("previous").addEventListener("click", () => goTo(place - 1));
byId("look-back").addEventListener("click", () => goTo(place - 1));
byId("next").addEventListener("click", () => goTo(place + 1));
byId("not-shown").addEventListener("click", (event) => answer(null, event));
byId("submit").addEventListener("click", submitWritten);
byId("written").addEventListener("keydown", (event) => {
  if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) submitWritten(event);
});
byId("written").addEventListener("input", ({ target }) => {
  remember(`draft/${items[place].id}`, target.value);
  showReading();
});
byId("open").addEventListener("change", async ({ target }) => {
  byId("opened").textContent = byId("last").textContent = await openAnswers(target.files[0]);
  target.value = "";
});
byId("help").addEventListener("click", () => byId("how").scrollIntoView());
bindKeys(actionOf);
bindSaving(answersFile, resume);
onOtherTab(resume);
resume();
