"""This module reads a BIDS folder: its sessions in time order, their scans, and lesion masks.

pybids is not used, because every command opens the scans and pybids takes too long to index them.
See docs/reference/measurements.md.
"""

import json
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from datetime import date
from functools import cache
from pathlib import Path
from typing import Any

from braintrace_eval.core.errors import InputError, explain
from braintrace_eval.imaging.masks import LESION_WORDS, MaskMeaning
from braintrace_eval.sources.loose_files import is_volume
from braintrace_eval.sources.own.dates import read_dates
from braintrace_eval.sources.own.mask_files import is_mask_file, label_names
from braintrace_eval.sources.own.names import contrast_in_label, contrast_of_agent
from braintrace_eval.sources.own.scans import Mask, OwnScans, Scan, Visit, likeliest_for_lesions
from braintrace_eval.storage.files import MIB, read_text
from braintrace_eval.storage.tables import TableRow, read_table

_TIME_COLUMNS = ("acq_time", "date")
_COMES_FIRST = re.compile(r"base(line)?|bl|pre[a-z]*|screening|initial")
_COMES_LATER = re.compile(r"post[a-z]*|follow[a-z]*|fu|retest|final|end|[a-z]")
_YEAR_FIRST = re.compile(r"(19|20)\d\d((0[1-9]|1[0-2])([0-3]\d\d*)?)?")

_SEQUENCE_OF_SUFFIX = {
    "t1w": "t1w", "t2w": "t2w", "flair": "flair", "swi": "swi", "t2starw": "t2star", "pdw": "pd",
    "angio": "mra",
}  # fmt: skip
_AGENT_FIELDS = ("ContrastBolusIngredient", "ContrastBolusAgent")
_FILLED_SCAN_WORDS = re.compile(r"fill|inpaint|free|excl", re.IGNORECASE)
_ANATOMY_WORDS = re.compile(r"brain|face|skull|aseg|aparc|tissue|ribbon", re.IGNORECASE)
_ANNOTATOR_WORDS = re.compile(
    r"manual|rater|reader|expert|consensus|auto|pred|final", re.IGNORECASE
)
_NATIVE_SPACES = ("orig", "native", "individual", *_SEQUENCE_OF_SUFFIX)
_MASK_SUFFIXES = ("mask", "dseg", "seg", "roi")


class _UnknownOrderError(Exception):
    """A subject's sessions cannot be put in order. The message gives the cause and the remedy."""


def _dated_rows(path: Path, key: str) -> Iterator[tuple[TableRow, date]]:
    if not path.is_file():
        return
    rows, cells = {}, {}
    for line, row in read_table(read_text(path, MIB), path, [key]):
        times = (row.get(name, "").strip() for name in _TIME_COLUMNS)
        if time := next((time for time in times if time.lower() not in ("", "n/a")), None):
            place = f"{path}, line {line}"
            rows[place], cells[place] = row, time
    yield from ((rows[place], day) for place, day in read_dates(cells).items())


def _dates(subject: Path, sessions: Sequence[str]) -> dict[str, date]:
    listed = {
        f"ses-{row['session_id'].strip().removeprefix('ses-')}": day
        for row, day in _dated_rows(subject / f"{subject.name}_sessions.tsv", "session_id")
    }
    for session in (session for session in sessions if session not in listed):
        scans = subject / session / f"{subject.name}_{session}_scans.tsv"
        if days := [day for _, day in _dated_rows(scans, "filename")]:
            listed[session] = min(days)
    return {session: listed[session] for session in sessions if session in listed}


def _label(session: str) -> str:
    return session.removeprefix("ses-").lower()


def _by_label(session: str) -> tuple[bool, list[int], str]:
    label = _label(session)
    numbers = [int(number) for number in re.findall(r"\d+", label)]
    return not _COMES_FIRST.fullmatch(label), numbers, label


def _counts_upwards(label: str) -> bool:
    """Return whether a session label holds a count or a date, whose number rises with time.

    Only a date that starts with the year qualifies.
    """
    numbers = re.findall(r"\d+", label)
    largest_count = 999 if label.isdecimal() else 9999  # as in d1450, for a day
    if numbers and _YEAR_FIRST.fullmatch(numbers[0]):
        return True
    return len(numbers) == 1 and int(numbers[0]) <= largest_count


def _labels_have_an_order(sessions: Sequence[str]) -> bool:
    """Return whether the sessions' labels alone determine their order in time.

    Alphabetical order is not enough: it puts "month3" before "week2".
    """
    later = [label for label in map(_label, sessions) if not _COMES_FIRST.fullmatch(label)]
    are_letters = all(len(label) == 1 for label in later)
    stems = {re.sub(r"\d+", "", label) for label in later}
    are_known = all(_counts_upwards(label) or _COMES_LATER.fullmatch(label) for label in later)
    is_one_scheme = len(sessions) - len(later) <= 1 and (are_letters or len(stems) <= 1)
    return len(sessions) == 1 or (are_known and is_one_scheme)


def _in_time_order(subject: Path, sessions: Sequence[str]) -> dict[str, int | None]:
    """Map a BIDS subject's sessions, oldest first, to their days since the first session.

    Unless every session has a date, the labels give the order and the days are all None. If the
    labels cannot give it, `_UnknownOrderError` is raised.
    """
    by_label = sorted(sessions, key=_by_label)
    dates = _dates(subject, by_label)
    if len(dates) == len(sessions):
        first = min(dates.values())
        return {s: (dates[s] - first).days for s in sorted(by_label, key=dates.__getitem__)}
    if not _labels_have_an_order(sessions) or [*dates.values()] != sorted(dates.values()):
        raise _UnknownOrderError(
            f"The order of {subject.name}'s sessions ({', '.join(by_label)}) does not follow from "
            f"their labels. Give each an acq_time in {subject / subject.name}_sessions.tsv"
        )
    return dict.fromkeys(by_label)


def _folders(parent: Path, prefix: str) -> list[Path]:
    return sorted(path for path in parent.glob(f"{prefix}-*") if path.is_dir())


def is_bids(root: Path) -> bool:
    return any(path.is_dir() for path in root.glob("sub-*"))


def _stem(path: Path) -> str:
    return path.name.partition(".")[0]


def _entities(path: Path) -> dict[str, str]:
    """Parse a BIDS file name, such as sub-01_ce-gad_T1w.nii.gz, into its key-value entities.

    The last part of the name is stored under "suffix".
    """
    *pairs, suffix = _stem(path).split("_")
    named = (pair.partition("-") for pair in pairs)
    return {key: value for key, _, value in named} | {"suffix": suffix.lower()}


def _read_sidecar(path: Path) -> dict[str, Any]:
    try:
        return dict(json.loads(read_text(path, 16 * MIB)))
    except InputError:
        raise
    except (ValueError, TypeError) as error:
        raise InputError(f"{path} is not a JSON object ({explain(error)}). Correct it.") from None


class _BidsReader:
    def __init__(self, root: Path) -> None:
        self._root = root
        self._sidecars_in = cache(lambda folder: sorted(folder.glob("*.json")))

    def sidecar(self, scan: Path) -> dict[str, Any]:
        """Return a BIDS image's metadata, merged from every JSON sidecar that applies.

        A sidecar nearer to the image overrides those above it.
        """
        entities, fields = _entities(scan).items(), dict[str, Any]()
        for folder in reversed(scan.relative_to(self._root).parents):
            for path in self._sidecars_in(self._root / folder):
                if _entities(path).items() <= entities:
                    fields |= _read_sidecar(path)
        return fields

    def _contrast(self, scan: Path) -> bool | None:
        entities = _entities(scan)
        if "ce" in entities:
            return contrast_of_agent(entities["ce"])
        if (by_label := contrast_in_label(entities.get("acq", ""))) is not None:
            return by_label
        sidecar = self.sidecar(scan)
        agents = (str(sidecar[name]) for name in _AGENT_FIELDS if sidecar.get(name))
        return contrast_of_agent(next(agents, ""))

    def scans(self, session: Path) -> tuple[Scan, ...]:
        files = (path for path in sorted(session.glob("anat/*")) if is_volume(path.name))
        return tuple(
            Scan(path, sequence, self._contrast(path))
            for path in files
            if (sequence := _SEQUENCE_OF_SUFFIX.get(_entities(path)["suffix"]))
            and _entities(path).get("part", "mag") == "mag"
        )


def read_bids(root: Path) -> OwnScans:
    """Read the anatomical scans of a BIDS folder as a cohort, without masks."""
    reader, visits, time_faults = _BidsReader(root), [], {}
    for subject in _folders(root, "sub"):
        patient = subject.name
        if subject_scans := reader.scans(subject):
            visits.append(Visit(patient, patient, patient, 0, subject_scans))
            continue
        sessions = {s.name: scans for s in _folders(subject, "ses") if (scans := reader.scans(s))}
        try:
            days = _in_time_order(subject, list(sessions)) if sessions else {}
        except _UnknownOrderError as error:
            time_faults[patient] = str(error)
            days = dict.fromkeys(sessions, 0)
        visits += [Visit(patient, f"{patient}_{s}", s, day, sessions[s]) for s, day in days.items()]
    if not visits:
        raise InputError(
            f"{root} has no scan such as sub-01/ses-01/anat/sub-01_ses-01_FLAIR.nii.gz. Give the "
            "BIDS folder itself; its derivatives go in --masks."
        )
    return OwnScans(root, "BIDS", visits, time_faults)


def _is_named_for_a_lesion(path: Path) -> bool:
    entities = _entities(path)
    about = "_".join(
        part for part in _stem(path).split("_") if not part.startswith(("sub-", "ses-"))
    )
    is_a_scan = entities["suffix"] in _SEQUENCE_OF_SUFFIX or _FILLED_SCAN_WORDS.search(about)
    return bool(LESION_WORDS.search(about) or entities.get("label") in ("L", "l")) and not is_a_scan


def _may_mark_lesions(path: Path, top: Path, meaning: MaskMeaning) -> bool:
    """Return whether to treat a file as a lesion mask although its name does not say so.

    The decision uses the file's name, its labels' names, and whether the user chose labels.
    """
    entities = _entities(path)
    if entities["suffix"] not in _MASK_SUFFIXES:
        return False
    if any(LESION_WORDS.search(spellings[0]) for spellings in label_names(path, top).values()):
        return True
    if _ANATOMY_WORDS.search(path.name.partition("_")[2]) or entities.keys() & {"label", "atlas"}:
        return False
    if meaning.labels:
        return True
    names_annotator = (
        _ANNOTATOR_WORDS.match(entities[key]) for key in entities.keys() & {"desc", "seg"}
    )
    return entities["suffix"] != "dseg" and all(names_annotator)  # BIDS uses dseg for anatomy


def _lesion_masks(types: Mapping[Path, str], top: Path, meaning: MaskMeaning) -> list[Path]:
    """Select the lesion masks among a session's derivative files, given each sidecar's `Type`.

    Files that are typed or named as lesions are preferred. Otherwise, masks that do not say what
    they mark are used. Of these, masks in the scan's own space are preferred. Probability maps are
    preferred only if the user gave a threshold.
    """
    files = [path for path, type_ in types.items() if type_ in ("", "lesion", "roi")]
    found = [path for path in files if types[path] == "lesion" or _is_named_for_a_lesion(path)] or [
        path for path in files if _may_mark_lesions(path, top, meaning)
    ]

    def sort_key(path: Path) -> tuple[bool, bool]:
        entities = _entities(path)
        is_on_a_template = entities.get("space", "orig").lower() not in _NATIVE_SPACES
        is_a_probability_map = entities["suffix"] == "probseg"
        return is_on_a_template, is_a_probability_map != (meaning.threshold is not None)

    return [path for path in found if sort_key(path) == min(map(sort_key, found))]


def _drawn_on(mask: Path, scans: Sequence[Scan]) -> tuple[Scan, ...]:
    """Return those of the given scans on which a mask may have been drawn, most likely first.

    These are the scans that the mask's sidecar or name points to, or else all the scans.
    """
    sidecar = mask.with_name(f"{_stem(mask)}.json")
    fields = _read_sidecar(sidecar) if sidecar.is_file() else {}
    sources = str([fields.get(name) for name in ("Sources", "RawSources", "SpatialReference")])
    words, mask_entities = re.split("[_-]", _stem(mask).lower()), _entities(mask)
    keys = mask_entities.keys() & {"acq", "ce", "run", "rec"}
    alike = [
        s for s in scans if all(_entities(s.path).get(key) == mask_entities[key] for key in keys)
    ]
    found = (
        [scan for scan in scans if scan.path.name in sources]
        or [scan for scan in alike if _entities(scan.path)["suffix"] in words]
        or alike
        or scans
    )
    return tuple(sorted(found, key=likeliest_for_lesions))


def with_masks(cohort: OwnScans, folder: Path, meaning: MaskMeaning) -> OwnScans:
    """Return a BIDS cohort with the lesion masks in `folder` attached to its visits.

    Raises `InputError` if no visit gets a mask.
    """
    reader, files_by_study = _BidsReader(folder), defaultdict[str, dict[Path, str]](dict)
    for path in (path for path in sorted(folder.rglob("sub-*")) if is_mask_file(path.name)):
        entities = _entities(path)
        names = (f"{key}-{entities[key]}" for key in ("sub", "ses") if key in entities)
        type_ = str(reader.sidecar(path).get("Type") or "").strip().lower()
        files_by_study["_".join(names)][path] = type_
    visits = []
    for uid, visit in cohort.visits.items():
        paths = _lesion_masks(files_by_study[uid], folder, meaning)
        masks = tuple(Mask(path, _drawn_on(path, visit.scans), folder) for path in paths)
        visits.append(visit._replace(masks=masks))
    if not any(visit.masks for visit in visits):
        raise InputError(
            f"{folder} has no lesion mask of these scans. One is named like "
            f"{visits[0].uid}_label-lesion_mask.nii.gz. For a dseg file, say which of its labels "
            "are lesion with --mask-labels."
        )
    return cohort.with_visits(visits)
