"""This module assigns instances to scanner and patient subgroups, from MR-RATE's metadata."""

import re
from collections.abc import Iterable, Mapping
from pathlib import Path

from braintrace_eval.analysis.summary import Dimension
from braintrace_eval.core.errors import InputError
from braintrace_eval.items import Reference
from braintrace_eval.sources.mr_rate.tables import rows_of

_AGE_BANDS = ((18, "0-17"), (40, "18-39"), (60, "40-59"), (80, "60-79"), (200, "80+"))
_YEARS_PER_UNIT = {"": 1, "Y": 1, "M": 1 / 12, "W": 7 / 365, "D": 1 / 365}
_VENDORS = {"siemens": "Siemens", "philips": "Philips", "ge": "GE", "canon": "Canon"}
_NUMBER = re.compile(r"(\d+(?:[.,]\d+)?) *([A-Za-z]?)")


def _age_band(cell: str) -> str | None:
    """Return the band, such as "40-59", of an age in years or in DICOM's form, such as 045Y.

    The result is None if the text is not a valid age.
    """
    age = _NUMBER.match(cell)
    if not age or age[2].upper() not in _YEARS_PER_UNIT:
        return None
    years = float(age[1].replace(",", ".")) * _YEARS_PER_UNIT[age[2].upper()]
    return next((band for limit, band in _AGE_BANDS if years < limit), None)


def _field_strength(cell: str) -> str | None:
    tesla = _NUMBER.match(cell)
    return f"{round(float(tesla[1].replace(',', '.')), 1):g} T" if tesla else None


def _vendor(cell: str) -> str | None:
    return _VENDORS.get(cell.split()[0].lower(), cell) if cell else None


_READERS = {
    "vendor": ("manufacturer", _vendor),
    "field_strength": ("fieldstrength_t", _field_strength),
    "age_band": ("patient'sage", _age_band),
    "sex": ("patient'ssex", lambda cell: {"F": "female", "M": "male"}.get(cell[:1].upper())),
}


def subgroups(metadata: Path, references: Iterable[Reference]) -> dict[str, Dimension]:
    """Read MR-RATE's metadata, and return functions that give an instance's subgroups.

    There is one function for each of vendor, field strength, age band and sex that the metadata
    gives. An instance takes the value of its latest MRI study, or `unknown` if that has no value.
    """
    studies = {uid for reference in references for uid in reference.study_uids}
    values: dict[str, dict[str, str]] = {name: {} for name in _READERS}
    columns = [column for column, _ in _READERS.values()]
    for _, row in rows_of(metadata, "metadata", ["study_uid"], columns):
        if (uid := row["study_uid"].strip()) in studies:
            for name, (column, read) in _READERS.items():
                if value := read(row.get(column, "").strip()):
                    values[name].setdefault(uid, value)
    if not any(values.values()):
        raise InputError(
            f"{metadata} describes none of these studies. Give MR-RATE's metadata files."
        )

    def dimension(of_study: dict[str, str]) -> Dimension:
        return lambda reference: [of_study.get(uid, "unknown") for uid in reference.study_uids[-1:]]

    return {name: dimension(of_study) for name, of_study in values.items() if of_study}


def as_dimensions(stored: Mapping[str, Mapping[str, str]]) -> dict[str, Dimension]:
    """Convert a run folder's stored subgroups to functions that give an instance's subgroup.

    `stored` maps the name of a dimension, and then an instance id, to the subgroup.
    """

    def dimension(groups: Mapping[str, str]) -> Dimension:
        return lambda reference: [groups.get(reference.id)]

    return {name: dimension(groups) for name, groups in stored.items()}
