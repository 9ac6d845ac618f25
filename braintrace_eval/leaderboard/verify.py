"""This module verifies a submission by recomputing it from its answers and the item list."""

import json
import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from braintrace_eval.analysis.agreement import Agreement, agreement
from braintrace_eval.analysis.figures import EXACT_MATCH
from braintrace_eval.analysis.summary import summarise
from braintrace_eval.config.settings import Settings
from braintrace_eval.core.errors import InputError, so_many_are, some
from braintrace_eval.items import ItemList, Reference, load_items, open_ms, shuffled
from braintrace_eval.items.item_list import TEST
from braintrace_eval.leaderboard import format as layout
from braintrace_eval.leaderboard.format import AnswerLine, SubmissionManifest, line_of, seal
from braintrace_eval.leaderboard.hub import claims, eval_results
from braintrace_eval.leaderboard.reading import Submission, find_submissions, read_submission
from braintrace_eval.models import Identity
from braintrace_eval.models.completions import CUT_OFF
from braintrace_eval.runs import Run, RunInfo
from braintrace_eval.runs.grades import judge_grades
from braintrace_eval.scoring import (
    SCORER_VERSION,
    Answer,
    Audit,
    Judge,
    Record,
    require_complete,
    score,
)
from braintrace_eval.scoring.exact_match import without_reasoning
from braintrace_eval.scoring.judge.base import KEYWORDS, NONE
from braintrace_eval.scoring.judge.findings import decide
from braintrace_eval.scoring.judge.model_judge import ModelJudge
from braintrace_eval.scoring.judge.parsing import mended, readable
from braintrace_eval.scoring.judge.prompt import MAX_ANSWER_CHARS, material
from braintrace_eval.scoring.scorer import pending
from braintrace_eval.storage.files import digest, sha256


@dataclass(frozen=True)
class Verified:
    manifest: SubmissionManifest
    run: Run  # recomputed; nothing in it is taken from the submitted scores
    rescored: bool


def _first_scorers_subject(reference: Reference, reply: str) -> str:
    """Hash what a judge was shown for a reference and a reply, as scorer version 1 did.

    That version did not show `criterion`, and removed only `<think>` text from the answer.
    """
    assert reference.rubric
    graded = material(reference, reply)
    graded["answer"] = without_reasoning(reply)[:MAX_ANSWER_CHARS]
    for shown, slot in zip(graded["rubric_slots"], reference.rubric.rubric_slots, strict=True):
        shown["llm_judge_criterion"] = slot.llm_judge_criterion
    return digest(graded)


class _SubmittedVerdicts(Judge):
    """This judge returns the submitted verdicts, after checking that each matches its answer."""

    def __init__(self, manifest: SubmissionManifest, lines: Mapping[str, AnswerLine]) -> None:
        self.name, self.prompt_hash = manifest.settings.judge, manifest.settings.judge_prompt_sha256
        self.trial = manifest.judge_trial
        self._lines, self._is_first_scorers = lines, manifest.scorer_version < 2

    def verdict(self, reference: Reference, reply: str) -> Audit | str:
        verdict = self._lines[reference.id].verdict
        if verdict is None:
            return "it has no verdict"
        is_sealed = verdict.seal == seal(reference.id, verdict.subject, verdict.findings)
        fits = verdict.subject == digest(material(reference, reply)) or (
            self._is_first_scorers and verdict.subject == _first_scorers_subject(reference, reply)
        )
        if not (is_sealed and fits):
            raise InputError(
                f"the verdict of {reference.id} does not belong to that answer and rubric: "
                "it was moved or edited"
            )
        assert reference.rubric
        try:
            # An old submission's judge cannot be asked again, so its findings are repaired.
            findings = (mended if self._is_first_scorers else readable)(
                verdict.findings, reference.rubric
            )
        except ValueError as error:
            raise InputError(f"the verdict of {reference.id} is unreadable: {error}") from None
        return Audit(
            judge=self.name,
            judge_version=verdict.judge_version,
            prompt_hash=self.prompt_hash,
            subject=verdict.subject,
            findings=findings,
            **vars(decide(findings, reference.rubric)),
        )


def _references(lines: Sequence[AnswerLine], items: ItemList) -> list[Reference]:
    """Return the item list's references for every track that the submitted answer lines cover.

    Raise `InputError` if an instance is repeated, unknown or missing.
    """
    uses = Counter(line.id for line in lines)
    known = {instance.reference.id: instance.reference for instance in items.instances}
    tracks = {known[id_].config for id_ in uses if id_ in known}
    expected = [reference for reference in known.values() if reference.config in tracks]
    for fault, ids in (
        ("repeated", [id_ for id_, count in uses.items() if count > 1]),
        ("not in the item list", [id_ for id_ in uses if id_ not in known]),
        ("missing", [reference.id for reference in expected if reference.id not in uses]),
    ):
        if ids:
            raise InputError(f"{so_many_are(len(ids), 'instance')} {fault}: {some(ids)}")
    return expected


def _answer(line: AnswerLine) -> Answer:
    if sha256(line.prediction or "") != line.prediction_sha256:
        raise InputError(f"the answer to {line.id} was edited: it does not match its hash")
    has_text = line.prediction is not None
    is_cut_off = line.status == "error" and line.finish_reason == CUT_OFF
    if has_text != (line.status in ("scored", "unjudged")) and not is_cut_off:
        raise InputError(f"the status of {line.id} does not fit its answer")
    return Answer(line.prediction, "scored" if has_text else line.status, line.finish_reason)


def _records(
    references: Sequence[Reference],
    lines: Mapping[str, AnswerLine],
    manifest: SubmissionManifest,
    *,
    settle: bool,
) -> list[Record]:
    answers = {id_: _answer(line) for id_, line in lines.items()}
    if manifest.scorer_version < 4:  # those scorers scored cut-off replies, which cannot be retried
        for id_, line in lines.items():
            if line.status != "error":
                answers[id_] = answers[id_]._replace(finish_reason=None)
    records = score(references, answers, _SubmittedVerdicts(manifest, lines), settle=settle)
    for record in records:
        record.finish_reason = lines[record.id].finish_reason
    return records


_NOT_IN_EVERY_RELEASE = {"balanced", "change_detection"}  # fields of a summary


def _differences(given: Any, recomputed: Any, path: str) -> Iterator[str]:
    """Yield a description of each place where submitted JSON data differs from recomputed data.

    Floats may differ by 1e-9, and the submitted data may omit fields that older releases lack.
    """
    if isinstance(given, list) and isinstance(recomputed, list):
        given, recomputed = dict(enumerate(given)), dict(enumerate(recomputed))
    if isinstance(given, dict) and isinstance(recomputed, dict):
        unclaimed = _NOT_IN_EVERY_RELEASE - given.keys()
        for key in (key for key in {**recomputed, **given} if key not in unclaimed):
            yield from _differences(given.get(key), recomputed.get(key), f"{path}.{key}")
    elif given != recomputed and not (
        isinstance(given, float)
        and isinstance(recomputed, float)
        and math.isclose(given, recomputed, abs_tol=1e-9)
    ):
        yield f"{path} is {given!s:.40}, but the answers give {recomputed!s:.40}"


def _without(field: str, data: Any) -> Any:
    """Return nested dicts without any key that has the given name."""
    if not isinstance(data, dict):
        return data
    return {key: _without(field, value) for key, value in data.items() if key != field}


def _check_claims(submission: Submission, lines: Mapping[str, AnswerLine], run: Run) -> None:
    """Raise `InputError` if a submitted verdict or score differs from the recomputed one."""
    for record in run.records:
        if (claimed := lines[record.id]) != (own := line_of(record)):
            for difference in _differences(claimed.model_dump(), own.model_dump(), record.id):
                raise InputError(f"a verdict was edited: {difference}")
    summary = run.summary.as_json()
    expected = claims(eval_results(submission.manifest.settings, run.summary)) or []
    if submission.manifest.scorer_version < 3:  # only its headline had the parsed choice
        summary["breakdowns"] = {
            n: b for n, b in summary["breakdowns"].items() if n not in EXACT_MATCH
        }
        expected = [claim for claim in expected if claim[1] not in EXACT_MATCH]
    submitted = submission.summary()
    if submission.manifest.format_version < 2 and run.info.origin in ("built", "synthetic"):
        submitted = _without("balanced", submitted)  # it pooled a template's sets of options
    for difference in _differences(submitted, summary, "summary"):
        raise InputError(f"a score was edited: {difference}")
    given = claims(submission.content[layout.EVAL_RESULTS]) or []
    if sorted(given, key=str) != sorted(expected, key=str):
        raise InputError(
            f"a score was edited: {layout.EVAL_RESULTS} does not follow from the answers"
        )


def verify(submission: Submission, items: ItemList) -> Verified:
    """Recompute a submission's scores from its answers, and check all that it claims.

    Return the manifest with the recomputed run. Raise `InputError` with the reason if the
    submission must be rejected. The scores that a submission from scorer version 1 claims are
    replaced without being compared.
    """
    manifest, settings = submission.manifest, submission.manifest.settings
    if manifest.scorer_version > SCORER_VERSION:
        raise InputError("a later scorer version made it; upgrade braintrace-eval")
    if settings.judge == KEYWORDS or (settings.judge == NONE) != (
        settings.judge_prompt_sha256 is None
    ):
        raise InputError(
            "its judge must be either a model, with the hash of the judge's prompt, or none"
        )
    try:
        json.dumps(settings.model_dump(), allow_nan=False)
    except ValueError:
        raise InputError("one of its settings is not a number") from None
    listed, answers_sha256 = submission.answers()
    references = _references(listed, items)
    lines = {line.id: line for line in listed}
    settle = any(line.settled for line in lines.values())
    records = _records(references, lines, manifest, settle=settle)
    if waiting := pending(records, settings.judge):
        raise InputError(
            f"{so_many_are(len(waiting), 'instance')} pending, such as {waiting[0].id}"
        )
    info = RunInfo(
        **dict(settings),
        origin=items.origin,
        split=None if items.split == TEST else items.split,
        items_version=items.version,
        items_unconfirmed=items.path.parent == submission.path,
        model=manifest.model.name,
        settle_pending=settle,
        judge_trial=manifest.judge_trial,
        images_uncounted=manifest.images_uncounted,
    ).with_answerers(
        (Identity(n, manifest.provider) for n in manifest.answered_by or [None]), records
    )
    if manifest.scorer_version >= 3 and (info.has_mixed_replies or info.has_mixed_verdicts):
        raise InputError("several models gave its answers, or its verdicts")
    run = Run(submission.path, info, records, summarise(records, settings.judge))
    if run.summary.partial or not records:
        raise InputError("it covers no whole track")
    if digest(settings.model_dump()) != manifest.settings_sha256:
        raise InputError("its settings were edited: they do not match their hash")
    results = claims(submission.content[layout.EVAL_RESULTS])
    if not isinstance(submission.summary(), dict) or results is None:
        raise InputError(
            f"a score was edited: {layout.EVAL_RESULTS} or {layout.SUMMARY} is malformed"
        )
    rescored = manifest.scorer_version < 2  # later scorers give a submission the same scores
    if not rescored:
        _check_claims(submission, lines, run)
    if answers_sha256 != manifest.answers_sha256:
        raise InputError(f"{layout.ANSWERS} was edited: it does not match the manifest's hash")
    return Verified(manifest, run, rescored)


class ItemLists:
    """This holds the item lists that submissions may use, and finds each by its hash."""

    def __init__(self, sources: Sequence[str | None], submissions: Sequence[Path]) -> None:
        """Load the lists at `sources`. The released list, None, is loaded only if it is needed."""
        need_a_list = not all((folder / open_ms.COPY).exists() for folder in submissions)
        named = (source for source in sources if (source and submissions) or need_a_list)
        self._by_hash = {items.sha256: items for items in map(load_items, named)}

    def of(self, submission: Submission) -> ItemList:
        """Return the list that a submission was made on: a given list, or else its own copy."""
        wanted, copy = (
            submission.manifest.settings.items_sha256,
            submission.content.get(open_ms.COPY),
        )
        if copy is not None and sha256(copy) != wanted:
            raise InputError(f"{open_ms.COPY} was edited: it does not match the manifest's hash")
        if wanted in self._by_hash:
            return self._by_hash[wanted]
        if (
            copy
            and (items := load_items(str(submission.path / open_ms.COPY))).origin == open_ms.NAME
        ):
            return items
        raise InputError(
            f"it was made on another item list ({wanted[:12]}); give that list with --items"
        )


def rejection(folder: Path, cause: object) -> str:
    return f"Rejected {folder}: {str(cause).rstrip('.')}."


def verify_each(root: Path, item_sources: Sequence[str | None]) -> Iterator[Verified]:
    """Verify every submission in `root`, and yield the valid ones.

    At the end, if any were rejected, raise one `InputError` that gives the reason for each.
    """
    folders, rejections = list(find_submissions(root)), []
    if not folders:
        raise InputError(f"{root} holds no submission.")
    lists = ItemLists(item_sources, folders)
    for folder in folders:
        try:
            submission = read_submission(folder, root)
            yield verify(submission, lists.of(submission))
        except InputError as error:
            rejections.append(rejection(folder, error))
    if rejections:
        raise InputError("\n".join(rejections))


def rejudge(verified: Verified, size: int, seed: int, settings: Settings) -> Agreement:
    """Judge a sample of submitted answers again, and measure agreement with their verdicts.

    The shared cache is not used.
    """
    judged: dict[str, Record] = {
        record.id: record for record in verified.run.records if record.audit
    }
    if not judged:
        raise InputError(f"{verified.run.path} has no verdict to judge again.")
    if settings.judge in (KEYWORDS, NONE):
        raise InputError("--rejudge needs a model as the judge.")
    drawn = [judged[id_] for id_ in shuffled(judged, seed)[:size]]
    judge = ModelJudge(settings, uses_cache=False)
    if judge.prompt_hash != verified.manifest.settings.judge_prompt_sha256:
        raise InputError(
            "The submission's judge used another prompt. Give that prompt with --judge-prompt."
        )
    fresh = score([r.reference for r in drawn], {r.id: r.answer for r in drawn}, judge)
    require_complete(fresh, judge.name, "Run it again.")
    return agreement(judge_grades(drawn), judge_grades(fresh))
