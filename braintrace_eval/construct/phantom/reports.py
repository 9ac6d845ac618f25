"""A synthetic patient's reports, and the findings that they state."""

from braintrace_eval.construct.facts import Change, Finding, Observation, Place
from braintrace_eval.construct.phantom.anatomy import lesion_point
from braintrace_eval.construct.phantom.histories import History, PhantomStudy


def _change(before: PhantomStudy | None, visit: PhantomStudy) -> Change | None:
    if before is None or not (before.size_mm or visit.size_mm):
        return None
    if not (before.size_mm and visit.size_mm):
        return "new" if visit.size_mm else "resolved"
    growth = visit.size_mm - before.size_mm
    return "increased" if growth > 0 else "decreased" if growth < 0 else "stable"


def _observation(history: History, before: PhantomStudy | None, visit: PhantomStudy) -> Observation:
    disease, change = history.disease, _change(before, visit)
    site = f"{history.side} {history.region}"
    point = lesion_point(history)
    place = Place(point=point, foci=(point,))  # every focus lies in the main one's slice
    if not visit.size_mm:
        quote = f"No {disease.what} is seen in the {site}."
        return Observation(
            study_uid=visit.study_uid,
            present=False,
            quote=quote,
            change=change,
            mass_effect="none",
            place=place,
        )
    quote = (
        f"In the {site}: {disease.shape}, {disease.margin} {disease.what} of {visit.size_mm} mm"
        f"{f' ({change})' if change else ''}; foci: {visit.foci}; T2 signal: {disease.signal}; "
        f"enhancement: {visit.enhancement}; mass effect: {visit.mass_effect}."
    )
    return Observation(
        study_uid=visit.study_uid,
        present=True,
        quote=quote,
        size_mm=visit.size_mm,
        count=visit.foci,
        signal=disease.signal,
        enhancement=visit.enhancement,
        mass_effect=visit.mass_effect,
        change=change,
        shape=disease.shape,
        margin=disease.margin,
        place=place,
    )


def finding(history: History) -> Finding:
    pairs = zip([None, *history.visits], history.visits, strict=False)
    return Finding(
        patient_uid=history.patient_uid,
        source="phantom",
        what=history.disease.what,
        side=history.side,
        region=history.region,
        diagnosis=history.disease.diagnosis,
        differential=(history.disease.differential,),
        observations=tuple(_observation(history, before, visit) for before, visit in pairs),
    )


def impression(history: History, visit: PhantomStudy) -> str:
    if not visit.size_mm:
        return "No focal abnormality."
    disease = history.disease
    return f"In keeping with {disease.diagnosis}; {disease.differential} is less likely."
