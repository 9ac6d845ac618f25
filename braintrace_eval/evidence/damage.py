"""This module tells the user about damaged scans, and the items that are excluded for them."""

from collections.abc import Iterable

from braintrace_eval.core.errors import IncompleteError, so_many_are, some
from braintrace_eval.core.progress import log
from braintrace_eval.sources.own.pseudonyms import is_pseudonym
from braintrace_eval.sources.source import Damage


class DamagedStudiesError(IncompleteError):
    def __init__(self, damage: Iterable[Damage]) -> None:
        self.damage = sorted(set(damage))
        super().__init__(
            f"{so_many_are(len(self.damage), 'scan')} damaged: "
            f"{some(map(str, self.damage), 20, '; ')}. "
            "Replace the files, download them again, or exclude their items with --allow-missing "
            "(allow_missing=True)."
        )

    def __reduce__(self) -> tuple[type, tuple[list[Damage]]]:
        return type(self), (self.damage,)


def damage_note(damage: Damage) -> str:
    """Return a description of a damaged scan that is safe to store in a run folder.

    If the study id is a pseudonym, the file's path and the cause are omitted, because they can
    contain the patient's name.
    """
    if is_pseudonym(damage.study_uid):
        return f"study {damage.study_uid}: a scan is damaged, or not the file that was built from"
    return str(damage)


def warn_of_exclusion(count: int, total: int, cause: Exception) -> None:
    """Log a warning that `count` of `total` instances are excluded because of an exception.

    Only the first sentence of the exception's message is shown.
    """
    first_sentence = str(cause).partition(". ")[0]
    log.warning(
        "Excluding %d of %d instances, so results are partial. %s.", count, total, first_sentence
    )
