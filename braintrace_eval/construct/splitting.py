"""Which patients are for training. Once a patient is on one side, they stay there."""

from collections.abc import Callable, Collection
from pathlib import Path

from braintrace_eval.errors import InputError
from braintrace_eval.files import MIB, read_text
from braintrace_eval.items import shuffled
from braintrace_eval.progress import log
from braintrace_eval.tables import id_in, read_table, write_table

TRAIN, TEST = "train", "test"
FILE = "patient_splits.csv"


def _earlier(path: Path, patient_id: Callable[[str], str]) -> dict[str, str]:
    split_of: dict[str, str] = {}
    for line, row in read_table(read_text(path, 64 * MIB), path, ["patient_uid"]):
        split = row.get("split", "").strip().lower()
        try:
            if (
                split not in (TRAIN, TEST)
                or split_of.setdefault(patient_id(id_in(row["patient_uid"])), split) != split
            ):
                raise ValueError("each patient needs one split, train or test")
        except ValueError as error:
            raise InputError(f"{path}, line {line}: {error}.") from None
    return split_of


def split_patients(
    folder: Path,
    patients: Collection[str],
    share: float | None,
    seed: int,
    patient_id: Callable[[str], str],
) -> dict[str, str]:
    """Each patient's split. Only new ones are dealt out: a model may be trained on the others."""
    path = folder / FILE
    earlier = _earlier(path, patient_id) if path.exists() else {}
    new = shuffled((patient for patient in patients if patient not in earlier), f"{seed}:split")
    if earlier:
        log.warning("Patients keep the split that they have in %s. Delete it to split anew.", path)
    lacking = 0
    if share is not None:
        if len(patients) < 2:
            raise InputError("--train-share needs two patients or more.")
        wanted = min(max(round(share * len(patients)), 1), len(patients) - 1)
        lacking = wanted - sum(earlier.get(patient) == TRAIN for patient in patients)
    split_of = earlier | {
        patient: TRAIN if at < lacking else TEST for at, patient in enumerate(new)
    }
    if earlier or share:
        write_table(path, ["patient_uid", "split"], sorted(split_of.items()))
    return split_of
