"""This module defines the ablations, including the twins.

To add an ablation, add a row to `ABLATIONS` and its name to `AblationName`.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from braintrace_eval.evidence.views import drawn_sequences, drawn_timepoints
from braintrace_eval.items import Instance, Question, twins
from braintrace_eval.items.orders import in_each_order
from braintrace_eval.items.twins.wording import NoTwinError


class Ablation(NamedTuple):
    """An ablation withholds some evidence, or replaces an instance with a twin or with variants."""

    title: str
    applies: Callable[[Question], bool] = lambda _: True
    narrow: Callable[[Question], Question] = lambda question: question
    twin: Callable[[Instance, twins.Donors], Instance] | None = None
    variants: Callable[[Instance], list[Instance]] = lambda instance: [instance]
    shows_images: bool = True
    limits_sequences: bool = False  # the viewer then offers no others
    uses_donors: bool = False  # other patients' scans, which the seed chooses


CONTROL, ROTATED = "unchanged", "rotated"
ABLATIONS = {
    "latest_only": Ablation(
        "Latest study only",
        applies=lambda question: len(drawn_timepoints(question)) > 1,
        narrow=lambda question: question._replace(timepoints=(max(question.timepoints),)),
    ),
    "t2_only": Ablation(
        "T2 only",
        applies=lambda question: "t2w" in question.sequences and len(drawn_sequences(question)) > 1,
        narrow=lambda question: question._replace(sequences=("t2w",)),
        limits_sequences=True,
    ),
    "no_image": Ablation(
        "No image", narrow=lambda question: question._replace(timepoints=()), shows_images=False
    ),
    ROTATED: Ablation("Every order of the options", variants=in_each_order),
    "reversed": Ablation("Studies reversed", twin=twins.in_reverse_order),
    "mirrored": Ablation("Left and right mirrored", twin=twins.mirrored),
    "other_patient": Ablation(
        "Another patient's scans", twin=twins.on_donors_scans, uses_donors=True
    ),
    CONTROL: Ablation("Control: the same images", twin=twins.unchanged),
}
# These ablations are reported as a drop in score from the full run. Twins are not.
NON_TWIN_ABLATIONS = {name: each for name, each in ABLATIONS.items() if not each.twin}
WITHHOLDING = tuple(name for name in NON_TWIN_ABLATIONS if name != ROTATED)
TWIN_NAMES = {name: each.title for name, each in ABLATIONS.items() if each.twin}


def ablation_named(name: str | None) -> Ablation:
    """Look up an ablation by name. None or an unknown name gives one that changes nothing."""
    return ABLATIONS.get(name or "", Ablation("none"))


class Ablated(NamedTuple):
    taken: list[Instance]  # a twin has its original's id
    left_out: dict[str, str]  # by id: the reason, or "" if the ablation has nothing to withhold


def ablated(
    instances: Sequence[Instance], name: str | None, whole_list: Sequence[Instance], seed: int
) -> Ablated:
    """Apply the named ablation to instances, and return the results and the excluded ids.

    An instance is excluded, with the reason, if the ablation does not apply to it. `whole_list` and
    `seed` are used to choose other patients' scans, if the ablation needs them.
    """
    ablation, result = ablation_named(name), Ablated([], {})
    questions = [each.question for each in whole_list]
    donors = twins.donors_for(questions, seed) if ablation.uses_donors else {}
    for instance in instances:
        if not ablation.applies(instance.question):
            result.left_out[instance.question.id] = ""
            continue
        try:
            changed = ablation.twin(instance, donors) if ablation.twin else instance
            result.taken.extend(ablation.variants(changed))
        except NoTwinError as error:
            result.left_out[instance.question.id] = str(error)
    return result
