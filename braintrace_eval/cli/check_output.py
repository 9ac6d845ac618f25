"""These functions print the results of `braintrace check`."""

import shlex
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from rich.filesize import decimal

from braintrace_eval.cli.printing import count_studies, say, share, show_table
from braintrace_eval.config.settings import Settings
from braintrace_eval.construct.options import MaskOptions
from braintrace_eval.construct.overlap import Overlap
from braintrace_eval.core.errors import IncompleteError, InputError, count, so_many_are, some
from braintrace_eval.evidence.ablations import TWIN_NAMES
from braintrace_eval.evidence.selection import ablated_in_scope
from braintrace_eval.items import Config, ItemList, release
from braintrace_eval.items.taxonomy import SEQUENCE_NAMES
from braintrace_eval.report.caveats import ORIGINS
from braintrace_eval.report.formats import Cell, Table
from braintrace_eval.runs.twins import write_listing
from braintrace_eval.sources.own import OwnScans
from braintrace_eval.sources.own.dicom import DICOM, EXCLUDED_FILES
from braintrace_eval.sources.own.survey import Survey
from braintrace_eval.storage.files import write_atomically
from braintrace_eval.workflows.check import Checked

_ORIENTATION_FAULTS = {
    "mirrored": "mirrored (the patient's left on the image's left)",
    "wrong_plane": "in the wrong plane",
    "squashed": "squashed",
    "changes_side": "changing side between studies",
}


def show_items(items: ItemList) -> None:
    """Print an item list's origin, and its instance counts beside those of the released list."""
    say(f"{ORIGINS[items.origin]}: {items.path} (SHA-256 {items.sha256[:12]})")
    found: Counter[tuple[str, str]] = Counter(
        (r.config, r.answer_type) for _, r, _ in items.instances
    )
    rows: list[list[Cell]] = [
        [*kind, found[kind], number] for kind, number in release.INSTANCES.items()
    ]
    rows.append(["all", "", found.total(), sum(release.INSTANCES.values())])
    show_table(
        Table("items", "Instances", ["track", "answer type", "here", "in the release"], rows)
    )
    say(f"Rows excluded: {len(items.left_out)}. Instances with a warning: {len(items.doubts)}.")
    say(f"Unknown columns, kept and never shown: {', '.join(items.unknown_columns) or 'none'}.")


def show_overlap(overlaps: Sequence[Overlap], other: str) -> None:
    """Print the patients that two item lists share, and raise unless there are certainly none.

    `overlaps` has the shared patients for each split of one list, and `other` names the second
    list.
    """
    for split, patients, shared, doubt in overlaps:
        if doubt and not shared:
            say(f"{split}: its overlap with {other} cannot be determined: {doubt.cause}.")
        else:
            number = "at least " * bool(doubt) + f"{len(shared):,}"
            named = f": {some(shared, 20)}" if shared else ""
            say(f"{split}: {number} of its {patients:,} patients are in {other}{named}.")
    if any(overlap.shared for overlap in overlaps):
        raise InputError(f"The lists share patients. Build again with --exclude-items {other}.")
    for doubt in filter(None, (overlap.doubt for overlap in overlaps)):
        if doubt.remedy:
            raise IncompleteError(f"The lists may share patients: {doubt.cause}. {doubt.remedy}.")


def list_twins(items: ItemList, configs: Sequence[Config], settings: Settings, path: Path) -> None:
    """Write a CSV file that says which items have each twin, and print the counts.

    Only the item list is read, and no scans.
    """
    names = [settings.ablation] if settings.ablation in TWIN_NAMES else TWIN_NAMES
    twins = {
        str(name): ablated_in_scope(items, configs, settings.model_copy(update={"ablation": name}))
        for name in names
    }
    write_listing(path, items.instances, twins)
    for name, (taken, left_out) in twins.items():
        say(f"\n{len(taken):,} instances have the twin {name}.")
        for reason, number in Counter(left_out.values()).most_common():
            say(f"  Excluded, {number:,}: {reason}")
    say(f"\nWrote {path}.")


def show_own_scans(own: OwnScans, surveyed: Survey) -> None:
    """Print the patients, MRI studies, series and masks that were found in a user's own data."""
    visits = own.visits.values()
    studies_of = Counter(visit.patient for visit in visits)
    lengths = Counter(min(number, 3) for number in studies_of.values())
    kinds = Counter(
        SEQUENCE_NAMES.get(scan.sequence, scan.sequence.upper())
        + " after contrast" * bool(scan.contrast)
        for visit in visits
        for scan in visit.scans
    )
    say(f"Your scans ({own.kind}): {own.root}")
    say(
        f"Patients: {len(studies_of):,}. With one study: {lengths[1]:,}; with two: {lengths[2]:,}; "
        f"with more: {lengths[3]:,}."
    )
    masked, changed = sum(bool(v.masks) for v in visits), sum(bool(v.change_masks) for v in visits)
    with_changes = f" With a change mask: {changed:,}." * bool(changed)
    say(f"Studies: {len(visits):,}. With a mask: {masked:,}.{with_changes}")
    say(f"Scans: {', '.join(f'{kind} {number:,}' for kind, number in sorted(kinds.items()))}.")
    for note in own.notes():
        say(note)
    for exclusion in own.left_out:
        say(f"Left out: {exclusion}.")
    if own.left_out:
        say(f"Each of these files is listed in {Path(own.root).with_name(EXCLUDED_FILES)}.")
    for fault in surveyed.unusable_masks:
        say(f"`build` will exclude the mask of {fault}.")


def conclude_without_items(
    own: OwnScans, surveyed: Survey, settings: Settings, mask_options: MaskOptions
) -> None:
    """Print the next step for a user who has scans but no item list. Raise if scans are faulty."""
    surveyed.require_no_fault()
    if own.kind == DICOM and own.has_masks:
        say(
            "The masks come from the DICOM-SEG files. To add a mask, or to correct a sequence or a "
            f"date, copy the folder {Path(own.root).parent} and edit its scans.csv. Then give that "
            "to --scans."
        )
    elif own.kind == DICOM:
        say(
            "Items about lesions need masks. Add DICOM-SEG files to your folder, or draw the masks "
            f"yourself. Copy the folder {Path(own.root).parent}, draw them on its NIfTI files, and "
            "name them in its scans.csv. Then give that to --scans."
        )
    elif not own.has_masks:
        where = "a folder of derivatives, with --masks" if own.kind == "BIDS" else "a column `mask`"
        say(f"No masks were given. Items about lesions need masks: add {where}.")
    flags = shlex.join(["--scans", str(settings.scans), *mask_options.as_flags])
    first = "fix the masks above and check again, or continue without them: " * bool(
        surveyed.unusable_masks
    )
    say(f"\nNext: {first}braintrace build {flags} --out items")


def show_studies(checked: Checked, settings: Settings) -> None:
    """Print which of the needed MRI studies and series are present, missing or damaged."""

    def listing(names: set[str] | list[str]) -> str:
        return f"{len(names):,}" + (f" ({some(sorted(names), 5)})" if names else "")

    layouts = ", ".join(f"{name} ({number:,})" for name, number in checked.layouts.items())
    say(f"\nScans: {settings.scans or 'not set'}\nLayout: {layouts or 'none found'}")
    say(
        f"Studies: {len(checked.needed):,} needed, {len(checked.present):,} present, "
        f"{len(checked.cached):,} in the cache only, absent {listing(checked.absent)}"
    )
    say(
        "MRI series that an item asks for but its study lacks (this is normal): "
        f"{len(checked.absent_series):,}"
    )
    for kind in sorted({series[1:] for series in checked.absent_series}):
        studies = [series.study_uid for series in checked.absent_series if series[1:] == kind]
        say(f"  {' '.join(kind)}: {listing(studies)}")
    say(f"Instances with no evidence, which count as incorrect: {listing(checked.no_evidence)}")
    say(f"Left to read: {decimal(checked.bytes_to_read)} in {count(checked.files_to_read, 'file')}")
    for damage in sorted(checked.damage):
        say(f"Damaged: {damage}")
    if (faults := checked.orientation) is not None:
        rows = [
            [text, share(sum(getattr(f, name) for f in faults), len(faults))]
            for name, text in _ORIENTATION_FAULTS.items()
        ]
        title = f"Protocol paper, on the {len(faults):,} instances whose headers were read"
        show_table(Table("orientation", title, ["with an image", "instances"], rows))


def conclude(checked: Checked, zip_list: Path | None, *, deep: bool) -> None:
    """Print the next step at the end of `braintrace check`, or raise if it found a problem.

    If `zip_list` is given, the names of the needed MR-RATE zip files are written there.
    """
    if zip_list:
        write_atomically(zip_list, "".join(f"{path}\n" for path in checked.zips))
        say(f"Wrote {len(checked.zips):,} zips of Forithmus/MR-RATE-coreg to {zip_list}.")
    if checked.obstacle:
        say("\nNext: fix the error below, and check again.")
        raise checked.obstacle
    if checked.damage:
        say("\nNext: delete the damaged files, download them again, and check again.")
        raise IncompleteError(f"{so_many_are(len(checked.damage), 'file')} damaged.")
    if deep and checked.cached:
        say(f"--deep could not read {count_studies(len(checked.cached))} that only the cache has.")
    if not checked.files_to_read:
        say("\nAll images are rendered. Next: `braintrace run --model NAME --dry-run`.")
    else:
        also = "" if deep else " It finds damaged files, as --deep does."
        say(f"\nNext: `braintrace render`.{also}")
