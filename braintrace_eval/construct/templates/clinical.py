"""The questions that clinics ask of masks. They go beyond the paper's templates."""

from braintrace_eval.construct.templates import answer_rules, subjects
from braintrace_eval.construct.templates.answer_rules import RANO, RANO_BM
from braintrace_eval.construct.templates.definition import Template

_HOW_TO_MEASURE = {
    RANO: "For each enhancing lesion of at least 10 by 10 mm at TP0, multiply its longest diameter "
    "by the longest at right angles to it, and add these up. Progressive disease is a new "
    "enhancing lesion, or a sum at least 25% above the smallest so far. Otherwise, complete "
    "response is no enhancing lesion, partial response is a sum at least 50% below TP0's, and "
    "stable disease is neither.",
    RANO_BM: "Add up the longest diameters of the enhancing lesions that are at least 10 by 5 mm "
    "at TP0. Progressive disease is a new enhancing lesion, or a sum at least 20% above the "
    "smallest so far, with one lesion 5 mm longer. Otherwise, complete response is no enhancing "
    "lesion, partial response is a sum at least 30% below TP0's, and stable disease is "
    "neither.",
}


def _response(id_: str, rule: str, fewest_studies: int, most_studies: int) -> Template:
    return Template(
        id_,
        "Resp",
        subjects.each_of("response", fewest_studies, most_studies),
        f"Under {rule}, what is the response by size at the latest study? {_HOW_TO_MEASURE[rule]}",
        lambda s: (s.now.responses or {}).get(rule),
        answer_rules.RESPONSES,
        needs="every size",
    )


CLINICAL = [
    Template(
        "L2.9", "Burd", subjects.each_of("target"),
        "In this slice, measure the longest diameter of the {s.lesion.what}, and the longest at "
        "right angles to it, between its outer edges. What is their product?",
        answer_rules.product_bucket, answer_rules.PRODUCTS, needs="scale",
    ),
    Template(
        "L3.8", "Event", subjects.each_of("activity"),
        "How many lesions, at least 3 mm long, are new or enlarging at TP1 against TP0?",
        answer_rules.activity_bucket, answer_rules.COUNTS, needs="every focus",
    ),
    Template(
        "L3.9", "Quant", subjects.each_of("signal"),
        "From TP0 to TP1, what happened to the amount of abnormal signal between the corners?",
        lambda s: s.now.change, answer_rules.DIRECTIONS[:2],
    ),
    *(_response("L3.10", rule, 2, 2) for rule in _HOW_TO_MEASURE),
    *(_response("L4.5", rule, 3, 8) for rule in _HOW_TO_MEASURE),
]  # fmt: skip
