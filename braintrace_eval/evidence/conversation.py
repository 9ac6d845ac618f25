"""This module prepares a case to be asked as one conversation, which sends each image once."""

from collections import defaultdict
from collections.abc import Sequence

from braintrace_eval.evidence.views import View
from braintrace_eval.items import Instance, Question, Timepoint
from braintrace_eval.items.instances import Chat


def in_conversations(instances: Sequence[Instance]) -> list[Instance]:
    """Return the given instances, with each case step prepared for asking in one conversation.

    A step's question records its case's timepoints, and those that earlier steps sent. Other
    instances are unchanged.
    """
    used: dict[str, set[Timepoint]] = defaultdict(set)
    for question, _, _ in instances:
        used[question.item_id].update(question.timepoints)
    sent: dict[str, frozenset[int]] = defaultdict(frozenset)
    placed = []
    for instance in instances:
        question, case = instance.question, instance.question.item_id
        if question.step_id:
            question = question._replace(chat=Chat(tuple(sorted(used[case])), sent[case]))
            sent[case] |= {timepoint.position for timepoint in question.timepoints}
        placed.append(instance._replace(question=question))
    return placed


def share_of_step(question: Question, case_views: Sequence[View]) -> tuple[list[View], list[View]]:
    """Return two lists of a case's views: those sent before a case step, and those that it adds."""
    assert question.chat
    new = {timepoint.position for timepoint in question.timepoints} - question.chat.earlier
    return (
        [view for view in case_views if view.timepoint.position in question.chat.earlier],
        [view for view in case_views if view.timepoint.position in new],
    )
