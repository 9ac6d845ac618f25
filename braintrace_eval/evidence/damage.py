"""What the user is told of damaged scans, and of the items that are excluded for them."""

from collections.abc import Iterable

from braintrace_eval.core.errors import IncompleteError, some
from braintrace_eval.core.progress import log
from braintrace_eval.sources.own.pseudonyms import is_pseudonym
from braintrace_eval.sources.source import Damage


class DamagedStudiesError(IncompleteError):
    def __init__(self, damage: Iterable[Damage]) -> None:
        self.damage = sorted(set(damage))
        super().__init__(
            f"{len(self.damage)} damaged among the scans: {some(map(str, self.damage), 20, '; ')}. "
            "Replace them, or download them again, or leave their items out with --allow-missing "
            "(allow_missing=True)."
        )

    def __reduce__(self) -> tuple[type, tuple[list[Damage]]]:
        return type(self), (self.damage,)


def note_for_a_record(damage: Damage) -> str:
    """What a run folder may keep. The path of a lab's own file can hold the patient's name."""
    if is_pseudonym(damage.study_uid):
        return f"study {damage.study_uid}: a scan is damaged, or not the file that was built from"
    return str(damage)


def warn_of_leaving_out(count: int, total: int, cause: Exception) -> None:
    first_sentence = str(cause).partition(". ")[0]
    log.warning(
        "Leaving out %d of %d instances, so results are partial. %s.", count, total, first_sentence
    )
