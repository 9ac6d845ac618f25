"""Reading what a build made, under the names that the test gave."""

from pathlib import Path

import numpy as np

from braintrace_eval.config.settings import Settings
from braintrace_eval.evidence import Selection
from braintrace_eval.items import CONFIGS, load_items
from tests.support.planting import read_rows


def real_names(folder="items"):
    rows = read_rows(Path(folder, "pseudonyms.csv"))
    return {row[f"{kind}_uid"]: row[kind] for row in rows for kind in ("patient", "study")}


def answers(*templates, patient=None, folder="items"):
    """Those of the broad track, in the order of their studies."""
    names = real_names(folder)
    found = [
        ([names[uid] for uid in r.study_uids], r.template, r.answer_text)
        for r in load_items(str(folder)).references
        if r.template in templates
        and r.config == "broad"
        and patient in (None, names[r.patient_id])
    ]
    return [answer for *_, answer in sorted(found)]


def over_time(folder="items"):
    references = load_items(str(folder)).references
    return {(r.template, r.answer_text) for r in references if len(r.study_uids) > 1}


def shown(items, scans, cache, **more):
    settings = Settings.resolve(items=items, scans=scans, cache=cache, **more)
    return Selection.of(settings, CONFIGS).prepare()


def pixels(presentation):
    return [np.asarray(image) for image in presentation.load().images]


def built(folder="items"):
    return [reference.item_id for reference in load_items(folder).references]
