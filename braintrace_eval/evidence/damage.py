"""Damaged scans: which items they touch, and what the user is told."""

from collections.abc import Callable, Iterable, Mapping, Sequence

from braintrace_eval.errors import IncompleteError, some
from braintrace_eval.evidence.presentation import Plan
from braintrace_eval.items import Question
from braintrace_eval.progress import log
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


def damage_by_item(
    questions: Sequence[Question],
    studies_of: Callable[[Question], list[str]],
    plans: Mapping[str, Plan],
    in_files: Sequence[Damage],
    in_studies: Mapping[str, Damage],
) -> dict[str, list[Damage]]:
    """`in_files` is what rendering reported, and `in_studies` what could not even be listed."""
    if not in_files and not in_studies:
        return {}
    of_file = {(each.study_uid, each.file): each for each in in_files}
    found: dict[str, list[Damage]] = {}
    for question in questions:
        own = [in_studies[uid] for uid in studies_of(question) if uid in in_studies]
        for uid, series in plans[question.id].files if question.id in plans else ():
            if (uid, series.file_name) in of_file:
                own.append(of_file[uid, series.file_name])
        if own:
            found.setdefault(question.item_id, []).extend(own)
    return found


def warn_of_leaving_out(count: int, total: int, cause: Exception) -> None:
    first_sentence = str(cause).partition(". ")[0]
    log.warning(
        "Leaving out %d of %d instances, so results are partial. %s.", count, total, first_sentence
    )
