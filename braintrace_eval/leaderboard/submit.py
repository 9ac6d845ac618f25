"""This module turns a complete run into a submission folder."""

import gzip
from collections.abc import Sequence
from pathlib import Path

from pydantic import ValidationError

from braintrace_eval import __version__
from braintrace_eval.analysis.figures import partial_configs
from braintrace_eval.analysis.summary import summarise
from braintrace_eval.config.settings import Settings
from braintrace_eval.core.errors import InputError, explain, so_many_are, that_apply
from braintrace_eval.core.progress import log
from braintrace_eval.items import open_ms
from braintrace_eval.items.item_list import is_public
from braintrace_eval.leaderboard import format as layout
from braintrace_eval.leaderboard.format import (
    ModelDetails,
    RunSettings,
    SubmissionManifest,
    line_of,
)
from braintrace_eval.leaderboard.hub import eval_results
from braintrace_eval.report.formats import public_served_names, without_path
from braintrace_eval.report.sharing import shareable_decoding
from braintrace_eval.runs import Run, RunInfo, migrate
from braintrace_eval.scoring import SCORER_VERSION, Audit, Record
from braintrace_eval.scoring.judge.base import KEYWORDS
from braintrace_eval.scoring.judge.model_judge import recompute_verdict
from braintrace_eval.scoring.judge.prompt import material
from braintrace_eval.scoring.scorer import open_answer, pending, to_records
from braintrace_eval.storage.files import MIB, digest, sha256, write_atomically, write_json


def _rescored(records: Sequence[Record], info: RunInfo) -> list[Record]:
    """Rescore records with the current scorer.

    An answer whose verdict is no longer valid becomes pending.
    """
    answers = {record.id: migrate.answer(record.answer) for record in records}
    audits: dict[str, Audit | str] = {}
    for record in records:
        reference, audit = record.reference, record.audit
        if reference.rubric and (answer := open_answer(reference, answers[record.id])):
            if audit and audit.subject == digest(material(*answer)):
                audits[record.id] = (
                    recompute_verdict(audit, reference.rubric) or "its verdict is unreadable"
                )
            else:
                audits[record.id] = "it has no verdict"
    references = [record.reference for record in records]
    return to_records(references, answers, audits, info.judge, settle=info.settle_pending)


def _submittable(run: Run) -> list[Record]:
    """Return the records of a run that go into its submission, excluding tracks with no answer.

    Raise `InputError` with every reason if the run cannot be submitted.
    """
    info = run.info
    answered = {
        record.reference.config
        for record in run.records
        if record.status not in ("missing", "no_evidence")
    }
    records = [record for record in run.records if record.reference.config in answered]
    if info.scorer_version < SCORER_VERSION:
        records = _rescored(records, info)
    if len(records) < len(run.records):
        log.warning(
            "A track with no answers is excluded from the submission, and will be shown as not run."
        )
    partial = [
        config for config, short in partial_configs(r.reference for r in records).items() if short
    ]
    waiting = pending(records, info.judge)
    refusals = [
        info.is_human and "it is a human reader's run, and the leaderboard ranks only models",
        info.ablation not in (None, "unknown")
        and f"it is the ablation {info.ablation}; submit a run with full evidence",
        info.split and f"it is on the {info.split} split; submit a run on the test split",
        info.has_mixed_replies and "several models gave its answers; run it again",
        info.has_mixed_verdicts and "several models gave its verdicts; score it into a new --out",
        info.mode != "single" and f"it is in mode {info.mode}, which the leaderboard does not rank",
        info.judge == KEYWORDS
        and "the keywords judge is never ranked; score it with a model as judge, or --judge none",
        partial
        and f"it is partial, with only part of the track {' and '.join(partial)}; run whole tracks"
        + f", with every patient of {open_ms.NAME}" * (info.origin == open_ms.NAME),
        waiting and f"{so_many_are(len(waiting), 'instance')} pending; run it again",
        info.scorer_version > SCORER_VERSION
        and "a later scorer version scored it; upgrade braintrace-eval",
    ]
    if reasons := that_apply(refusals):
        raise InputError(f"Cannot submit {run.path}: {'. Also, '.join(reasons)}.")
    return records


def _settings(run: Run) -> RunSettings:
    info = run.info
    # Submitting is itself the statement that no evidence was withheld.
    unobserved = [*info.declared, *(["ablation"] if info.ablation == "unknown" else [])]
    if info.backend == "unknown":
        unobserved.append("model")
    observed = info.model_dump(
        include=RunSettings.model_fields.keys() - {"ablation", "judge", "declared", "decoding"}
    )
    return RunSettings(
        **observed,
        decoding=shareable_decoding(info.decoding),
        judge=without_path(info.judge),
        declared=tuple(dict.fromkeys(unobserved)),
    )


def _without_judges_words(record: Record) -> Record:
    if not record.audit:
        return record
    return record.model_copy(update={"audit": record.audit.redacted()})


def _holds(folder: Path, manifest: SubmissionManifest) -> bool:
    """Return whether a folder already has a manifest equal to this one.

    That happens when a user submits again after a failed pull request.
    """
    path = folder / layout.MANIFEST
    try:
        return SubmissionManifest.model_validate_json(path.read_bytes()) == manifest
    except (OSError, ValidationError):
        return False


def submit(run: Run, details: ModelDetails, out: Path) -> SubmissionManifest:
    """Write a complete run as a submission in the folder `out`, and return its manifest.

    Raise `InputError` if the run cannot be submitted, or if `out` holds something else.
    """
    records = _submittable(run)
    if not is_public(run.info.origin):
        records = list(map(_without_judges_words, records))
    summary = summarise(records, without_path(run.info.judge))
    if not records:
        raise InputError(f"Cannot submit {run.path}: it has no answer.")
    try:
        lines, settings = list(map(line_of, records)), _settings(run)
    except ValidationError as error:
        raise InputError(
            f"{run.path} does not fit the submission format: {explain(error)}."
        ) from None
    answers = "".join(line.model_dump_json() + "\n" for line in lines).encode()
    packed = gzip.compress(answers, mtime=0)
    if len(answers) > layout.INFLATED_LIMIT or len(packed) > layout.FILE_LIMITS[layout.ANSWERS]:
        raise InputError(
            f"The answers are over the limit of {layout.FILE_LIMITS[layout.ANSWERS] // MIB} MiB "
            f"compressed, or {layout.INFLATED_LIMIT // MIB} MiB uncompressed. "
            "Score them without their reasoning."
        )
    manifest = SubmissionManifest(
        format_version=2,
        scorer_version=SCORER_VERSION,
        package_version=__version__,
        model=details,
        settings=settings,
        settings_sha256=digest(settings.model_dump()),
        answers_sha256=sha256(answers),
        judge_trial=run.info.judge_trial,
        images_uncounted=run.info.images_uncounted,
        answered_by=public_served_names(run.info.model, run.info.substitutes),
        provider=run.info.provider,
    )
    if out.exists() and (not out.is_dir() or any(out.iterdir())) and not _holds(out, manifest):
        raise InputError(f"{out} is not empty. Give --out a new folder for the submission.")
    if run.info.origin == open_ms.NAME:
        items = run.info.item_list(Settings.resolve(items=run.path / open_ms.COPY))
        write_atomically(out / open_ms.COPY, items.path.read_bytes())
    write_atomically(out / layout.ANSWERS, packed)
    write_json(out / layout.SUMMARY, summary.as_json())
    write_atomically(out / layout.EVAL_RESULTS, eval_results(manifest.settings, summary))
    write_json(out / layout.MANIFEST, manifest.model_dump(mode="json"))
    return manifest
