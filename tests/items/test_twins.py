"""Which wordings have a twin. Each expected answer was worked out from what the twin would show."""

import pytest

from braintrace_eval.evidence.ablations import ablated
from braintrace_eval.items.rows import parse_row
from tests.support.data import A, B, C, D, closed, open_ended

CHANGE = "How has the size of the lesion changed between TP0 and TP1?"
COURSE = "Which pattern fits the lesion across these 3 studies?"
PEAK = "At which study is the lesion largest?"


def outcome(name, question, options, studies=(A, B), template="L3.1"):
    """The twin's answer, else why there is none. The first option is the right one."""
    listed = options.split(";")
    row = closed(
        "x", studies, question=question, options=listed, gt_value=listed[0], template=template
    )
    instances = parse_row(row, 1, [])
    taken, left_out = ablated(instances, name, instances, 0)
    return taken[0].reference.gt_value if taken else left_out["x"]


@pytest.mark.parametrize(
    ("question", "options", "expected"),
    [
        (CHANGE, "increased;decreased;stable", "decreased"),
        (CHANGE, "Smaller;Unchanged;Larger", "Larger"),
        (CHANGE, "Interval growth;No interval change;Interval shrinkage", "Interval shrinkage"),
        (CHANGE, "Newly appeared;Resolved;Increased in size;Decreased in size", "Resolved"),
        (CHANGE, "No longer visible;New;Persistent", "New"),
        ("Has the T2 mass effect worsened or improved?", "Worsened;Improved;Same", "Improved"),
        (
            CHANGE,
            "began to enhance;stopped enhancing;enhances at both studies",
            "stopped enhancing",
        ),
        ("What did the left lesion do from 2019-01-03 to 2020-04-01?", "grew;shrank", "shrank"),
        (CHANGE, "stable;increased;decreased", "would not change"),
        (CHANGE, "increased;stable;resolved", "not exactly one"),
        (CHANGE, "increased;decreased;smaller", "not exactly one"),
        (CHANGE, "Increased by over 25%;Decreased by over 25%;Stable", "threshold"),
        (CHANGE, "Increased;Decreased;Stable (within ±10%)", "threshold"),
        (CHANGE, "Doubled in size;Halved in size", "threshold"),
        ("Did it change by more than a third of its size?", "increased;decreased", "threshold"),
        ("How did the 14 mm lesion change?", "increased;decreased", "measurement"),
        (CHANGE, "Not increased;Not decreased", "not recognised"),
        (CHANGE, "Late increase;Late decrease", "not recognised"),
        ("How did the largest lesion at TP0 change?", "increased;decreased", "only in one order"),
        ("What did the new lesion do?", "increased;decreased", "only in one order"),
        ("Is there any new lesion?", "Yes;No", "yes or no"),
        ("Which class fits?", "Progressive disease;Partial response;Stable disease", "treatment"),
    ],
)
def test_answer_when_two_timepoints_are_reversed(question, options, expected):
    found = outcome("reversed", question, options)
    assert found == expected if expected in options.split(";") else expected in found


@pytest.mark.parametrize(
    ("template", "question", "options", "expected"),
    [
        ("L4.1", COURSE, "Monotonic increase;Monotonic decrease;Fluctuating", "Monotonic decrease"),
        ("L4.1", COURSE, "Increase then decrease;Decrease then increase", "would not change"),
        ("L4.1", COURSE, "Growth, then stable;Shrinkage, then stable;Stable, then shrinkage",
         "Stable, then shrinkage"),
        ("L4.1", "How did it change at the most recent study?", "increased;decreased", "only some"),
        ("L3.1", CHANGE, "increased;decreased", "only some"),
        ("L3.1", "How did it change from TP0 to TP2?", "increased;decreased", "decreased"),
        ("L4.3", PEAK, "TP0;TP1;TP2", "TP2"),
        ("L4.3", PEAK, "TP1;TP0;TP2", "would not change"),
        ("L4.3", "Which interval has the largest change?", "TP0;TP1;TP2", "not known"),
        ("L4.2", "At which study is it first seen?", "TP2;TP0;TP1", "not known"),
    ],
)  # fmt: skip
def test_answer_when_three_timepoints_are_reversed(template, question, options, expected):
    found = outcome("reversed", question, options, (A, B, C), template)
    assert found == expected if expected in options.split(";") else expected in found


@pytest.mark.parametrize(
    ("question", "options", "expected"),
    [
        ("Where is it?", "Left;Right;Bilateral", "Right"),
        ("Is it on the left or the right?", "Right hemisphere;Left hemisphere", "Left hemisphere"),
        ("Where is it?", "Left frontal;Right parietal;Right frontal", "Right frontal"),
        ("Compare the left and right hippocampus.", "L > R;R > L;Symmetric", "R > L"),
        ("Compare the two.", "Left larger than right;Left smaller than right",
         "Left smaller than right"),
        ("Which way is the shift?", "Leftward;Rightward;None", "Rightward"),
        ("Where is it?", "Bilateral;Left;Right", "would not change"),
        ("Where is it?", "Left and right;Right and left;Left", "would not change"),
        ("Where is it?", "Left frontal;Right parietal", "not exactly one"),
        ("Is the left lesion nearer which side?", "Left;Right", "names a side"),
        ("What is the left-right ratio?", "Left larger;Right larger", "names a side"),
        ("Is the R hippocampus the larger?", "yes;no", "names a side"),
    ],
)  # fmt: skip
def test_answer_when_left_and_right_are_mirrored(question, options, expected):
    found = outcome("mirrored", question, options)
    assert found == expected if expected in options.split(";") else expected in found


def test_another_patients_scans_have_the_same_shape_and_follow_the_seed():
    rows = [closed(f"x{n}", (f"{A}{n}", f"{B}{n}"), patient_id_anon=str(n)) for n in range(9)]
    rows += [closed("alone", (A, B, C, D)), open_ended("open", patient_id_anon="0")]
    instances = [instance for row in rows for instance in parse_row(row, 1, [])]
    first, again, other = (ablated(instances, "other_patient", instances, s) for s in (0, 0, 1))
    assert first == again != other and list(first.left_out) == ["alone"]
    for question, reference, _ in first.taken:
        assert question.patient_id != reference.patient_id and len(question.timepoints) == 2
        assert {t.study_uid for t in question.timepoints}.isdisjoint(reference.study_uids)
