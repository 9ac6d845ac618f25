"""This module runs the stages of `braintrace build` in order."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from braintrace_eval.config.settings import Settings
from braintrace_eval.construct import accounting, craniums
from braintrace_eval.construct.accounting import Yield
from braintrace_eval.construct.alignment import RegisteredPair
from braintrace_eval.construct.candidates import UNCHECKED
from braintrace_eval.construct.cohort import split_patients
from braintrace_eval.construct.cues import CUES
from braintrace_eval.construct.facts import SYNTHETIC_PREFIX, Exclusion
from braintrace_eval.construct.generate import ItemGenerator
from braintrace_eval.construct.guessers import Guessed, try_guessers
from braintrace_eval.construct.load_cohort import load_cohort
from braintrace_eval.construct.options import BuildOptions
from braintrace_eval.construct.quality import instances_of
from braintrace_eval.construct.review.decisions import Decisions, ReviewerPair, check_against_items
from braintrace_eval.construct.review.entries import entries_in
from braintrace_eval.construct.review.folder import ReviewSheets
from braintrace_eval.construct.review.history import ReviewHistory
from braintrace_eval.construct.review.page import PAGE, excluded_for_page, write_page
from braintrace_eval.construct.stage_files import BuildFolder
from braintrace_eval.core.errors import BrainTraceError, InputError, so_many_are, with_message
from braintrace_eval.core.progress import log
from braintrace_eval.items import ItemList, load_items, release
from braintrace_eval.items.columns import EVIDENCE_CHECK
from braintrace_eval.items.item_list import SPLITS, TEST, in_split
from braintrace_eval.storage.tables import write_table


@dataclass(frozen=True)
class BuildResult:
    """This result holds the item lists that a build wrote, and the details for its summary."""

    items: ItemList
    other_splits: list[ItemList]
    exclusions: list[Exclusion]
    accepted: int  # the number of items accepted in review
    unchecked: int  # the number of items whose images are not known to contain the evidence
    agreement: list[ReviewerPair]
    registrations: list[RegisteredPair]
    guessed: list[Guessed]
    yields: list[Yield]
    pilots: list[str]  # the splits that have too few patients to balance
    users_names: Mapping[str, str]  # the user's original names, by pseudonym


def _scan_faults(exclusions: list[Exclusion]) -> str:
    """Return a sentence for each reason for which scans were excluded."""
    reasons = Counter(each.reason for each in exclusions if each.stage == craniums.STAGE)
    return "".join(f"{so_many_are(n, 'scan')} excluded: {why}. " for why, n in reasons.items())


def _build(folder: BuildFolder, options: BuildOptions, settings: Settings) -> BuildResult:
    sheets = ReviewSheets(folder, options.review)  # read first, so that a bad sheet fails early
    cohort = load_cohort(folder, options, settings)
    names = cohort.names
    patients = [patient.studies[0].patient_uid for patient in cohort.patients]
    split_of = split_patients(folder.path, patients, options.shares, options.seed, names.patient)
    history = ReviewHistory(folder.path / PAGE, names.study)
    generator = ItemGenerator(cohort, folder, options, settings)
    chosen = generator.chosen_rows(split_of)
    cards = generator.review_cards(chosen)
    rows = [row for row in chosen if row["item_id"] in cards]

    steps = {row["item_id"]: [each.reference for each in instances_of(row)] for row in rows}
    check_against_items(sheets.current, steps, history.items)
    history.add(rows)
    decisions = Decisions(entries_in(sheets.all), history.items)
    sheets.remember()
    sheets.write_blank(steps)
    review_exclusions = {
        id_: decisions.exclusion(id_, accepted_only=options.accepted_only) for id_ in steps
    }
    folder.exclusions += filter(None, review_exclusions.values())
    kept = [row for row in rows if not review_exclusions[row["item_id"]]]
    if len(kept) < len(chosen):
        by_id = {row["item_id"]: row for row in kept}
        kept = generator.rebalanced(by_id, set(filter(decisions.is_accepted, by_id)))

    ids = {row["item_id"] for row in kept}
    fates = list(
        accounting.fates_of(generator.sites, generator.items_about, ids, folder.exclusions)
    )
    unasked = [fate for fate in fates if not fate.questions]
    studies = (study for patient in cohort.patients for study in patient.studies)
    excluded = excluded_for_page(folder.path / PAGE, unasked, folder.exclusions, studies)
    write_page(
        folder.path / PAGE,
        rows,
        cards,
        decisions,
        folder.review_key,
        generator.registrations,
        excluded,
    )
    folder.exclusions += [fate.as_exclusion for fate in unasked]
    folder.write_exclusions()
    if cohort.own_scans:
        write_table(folder.path / accounting.FILE, accounting.COLUMNS, (f.as_row for f in fates))

    of_split = {s: [row for row in kept if split_of[row["patient_id_anon"]] == s] for s in SPLITS}
    if not (test := of_split[TEST]):
        raise InputError(
            f"No {'test ' * bool(kept)}item is left, so no item list was written. "
            f"{_scan_faults(folder.exclusions)}"
            f"See {folder.path / 'exclusions.csv'}."
        )
    for split in (each for each in options.shares if not of_split[each]):
        log.warning("The patients of the %s split give no item, so it has no file.", split)
    uids = (study.study_uid for patient in cohort.patients for study in patient.studies)
    synthetic = all(names.users_names.get(uid, uid).startswith(SYNTHETIC_PREFIX) for uid in uids)
    written = folder.write_items(of_split, generator.scan_hashes, synthetic=synthetic)
    items = load_items(str(written))
    folder.write_tables(items.references)
    guessed = try_guessers(
        items.instances, {row["item_id"]: row[CUES] for row in test}, options.seed
    )
    write_table(folder.path / "guessers.csv", Guessed._fields, guessed)
    return BuildResult(
        items,
        [in_split(items, split) for split in items.split_files if split != TEST],
        folder.exclusions,
        accepted=sum(map(decisions.is_accepted, steps)),
        unchecked=sum(row[EVIDENCE_CHECK] == UNCHECKED for row in kept),
        agreement=decisions.agreement(steps),
        registrations=generator.registrations,
        guessed=guessed,
        yields=accounting.yields([patient.studies for patient in cohort.patients], fates, kept),
        pilots=[split for split, listed in generator.shortlists.items() if listed.is_a_pilot],
        users_names=names.users_names,
    )


def build(out: Path, options: BuildOptions, settings: Settings) -> BuildResult:
    """Build an item list and its review page from a cohort, in the folder `out`.

    Return the item lists and the details for the build's summary. If the build fails, any earlier
    item list in that folder is kept, and the error says so.
    """
    folder, listed = BuildFolder(out), out / release.FILE
    had_a_list = listed.exists()
    try:
        return _build(folder, options, settings)
    except BrainTraceError as error:
        if not had_a_list:
            raise
        message = f"{error}\nThe old item list is still there, unchanged: {listed}."
        raise with_message(error, message) from None
