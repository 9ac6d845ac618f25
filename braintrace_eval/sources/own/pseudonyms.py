"""This module gives patients and MRI studies pseudonyms, and keeps the key to the user's names.

A pseudonym is a hash of the name together with bytes of the scan. The same cohort therefore gets
the same ids anywhere, but nobody without the scans can test names or record numbers against them.
"""

import base64
import hmac
import os
import re
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from braintrace_eval.core.errors import InputError
from braintrace_eval.sources.own.scans import OwnScans, Visit, likeliest_for_lesions
from braintrace_eval.storage.files import MIB, read_text
from braintrace_eval.storage.tables import read_table, write_table

KEY_FILE = "pseudonyms.csv"

_PSEUDONYM = re.compile(r"[PS]-[a-z2-7]{10}")
_SECRET_BYTES = 2**16


class KeyRow(NamedTuple):
    patient_uid: str
    study_uid: str
    patient: str  # as the user calls them
    study: str  # the patient's name and the study's, joined


def is_pseudonym(name: str) -> bool:
    return bool(_PSEUDONYM.fullmatch(name))


def in_users_names(text: str, users_names: Mapping[str, str]) -> str:
    """Replace the pseudonyms in a text with their original names, where `users_names` has them."""
    return _PSEUDONYM.sub(lambda found: users_names.get(found[0], found[0]), text)


def key_beside(items: str | None) -> Path | None:
    """Return the path of the pseudonym key in an item list's build folder, or None if absent."""
    listed = Path(items or "")
    folder = listed.absolute().parents[1] if listed.is_file() else listed
    return folder / KEY_FILE if items and (folder / KEY_FILE).is_file() else None


def names_beside(items: str | None) -> dict[str, str]:
    """Return the map from pseudonyms to the user's names, for the item list at a path.

    The map is read from the key file in the list's build folder, and is empty without that file.
    """
    key = key_beside(items)
    return _users_names(_read_key(key) if key else [])


def _users_names(rows: Collection[KeyRow]) -> dict[str, str]:
    return {r.study_uid: r.study for r in rows} | {r.patient_uid: r.patient for r in rows}


def _secret(visit: Visit) -> bytes:
    """Read bytes from the middle of a visit's main scan, as the secret for its pseudonyms.

    The fingerprints in an item list do not reveal these bytes. If the scan cannot be read, the
    result is empty.
    """
    with suppress(OSError), open(min(visit.scans, key=likeliest_for_lesions).path, "rb") as file:
        file.seek(max(0, (file.seek(0, os.SEEK_END) - _SECRET_BYTES) // 2))
        return file.read(_SECRET_BYTES)
    return b""  # a scan that cannot be read never reaches an item list


def _derived(kind: str, name: str, visit: Visit) -> str:
    code = hmac.digest(_secret(visit), f"{kind}:{name}".encode(), "sha256")
    return f"{kind}-{base64.b32encode(code)[:10].decode().lower()}"


def _read_key(path: Path) -> list[KeyRow]:
    rows = []
    for line, cells in read_table(read_text(path, 64 * MIB), path, ["study_uid"]):
        row = KeyRow(*(cells.get(name, "").strip() for name in KeyRow._fields))
        if not (is_pseudonym(row.patient_uid) and is_pseudonym(row.study_uid) and all(row)):
            raise InputError(
                f"{path}, line {line}: this is not a row that `build` wrote. Restore it."
            )
        rows.append(row)
    return rows


@dataclass
class Pseudonyms:
    """This table maps the user's names for patients and MRI studies to pseudonyms.

    It is empty for a cohort whose ids are already anonymous. Every name then maps to itself.
    """

    rows: dict[str, KeyRow] = field(default_factory=dict)  # by the user's name for the study
    _of_patient: dict[str, str] = field(default_factory=dict)
    _of_label: dict[tuple[str, str], str] = field(default_factory=dict)

    @classmethod
    def of(cls, cohort: OwnScans, key: Path | None) -> "Pseudonyms":
        """Return a table of pseudonyms for every patient and MRI study of a cohort.

        Pseudonyms in the key file are reused, even if the scans have changed since.
        """
        recorded = _read_key(key) if key and key.exists() else []
        names = cls({row.study: row for row in recorded})
        names._of_patient = {row.patient: row.patient_uid for row in recorded}
        for visit in cohort.visits.values():  # a spreadsheet may have turned the name 007 into 7
            if visit.uid in names.rows:
                names._of_patient[visit.patient] = names.rows[visit.uid].patient_uid
        for visit in cohort.visits.values():
            if visit.patient not in names._of_patient:
                names._of_patient[visit.patient] = _derived("P", visit.patient, visit)
            patient, known = names._of_patient[visit.patient], names.rows.get(visit.uid)
            study = known.study_uid if known else _derived("S", visit.uid, visit)
            names.rows[visit.uid] = KeyRow(patient, study, visit.patient, visit.uid)
            names._of_label[patient, visit.label] = study
        return names

    def patient(self, name: str) -> str:
        """Return a patient's pseudonym, given the user's name for them or the pseudonym itself.

        An unknown name is returned unchanged.
        """
        return self._of_patient.get(name, name)

    def study(self, name: str, patient: str = "") -> str:
        """Return an MRI study's pseudonym, given the user's name for it or the pseudonym itself.

        `patient` is needed for a name that is unique only within one patient. An unknown name is
        returned unchanged.
        """
        if name in self.rows:
            return self.rows[name].study_uid
        return self._of_label.get((self.patient(patient), name), name)

    def patients_named(self, names: Iterable[str]) -> set[str]:
        """Convert names of patients or of their MRI studies to a set of those patients' pseudonyms.

        The set also holds the pseudonyms of the named MRI studies, and any unknown names unchanged.
        """
        ids = {self.study(self.patient(name)) for name in names}
        return ids | {row.patient_uid for row in self.rows.values() if row.study_uid in ids}

    @cached_property
    def users_names(self) -> Mapping[str, str]:
        """Return a map from each pseudonym in this table to the user's original name.

        Use it only for messages that stay in the user's terminal.
        """
        return _users_names(self.rows.values())

    def applied_to(self, cohort: OwnScans) -> OwnScans:
        """Return a copy of a cohort, with its patients and MRI studies renamed to pseudonyms."""
        visits = cohort.visits.values()
        return cohort.with_visits(
            [v._replace(patient=self.patient(v.patient), uid=self.study(v.uid)) for v in visits]
        )

    def write(self, key: Path) -> None:
        write_table(key, KeyRow._fields, self.rows.values())
