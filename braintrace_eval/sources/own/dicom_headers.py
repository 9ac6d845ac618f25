"""What a DICOM series is. A wrong name would be a wrong answer, so a doubtful one is left out."""

import re
from collections.abc import Mapping

from braintrace_eval.sources.own.names import contrast_of_agent

Tags = Mapping[str, str]  # by keyword

TAGS = (
    "Modality", "PatientID", "PatientName", "StudyInstanceUID", "SeriesInstanceUID", "StudyDate",
    "SeriesDate", "AcquisitionDate", "SeriesNumber", "SeriesDescription", "ProtocolName",
    "BodyPartExamined", "ImageType", "ScanningSequence", "RepetitionTime", "EchoTime",
    "InversionTime", "ContrastBolusAgent", "ContrastBolusStartTime", "AcquisitionTime",
)  # fmt: skip

_NO_SCAN_OF_A_BRAIN = re.compile(
    r"\b(locali[sz]er|scout|aahscout|survey|calib\w*|projection|\w?mip|screen ?save|sub|"
    r"subtraction|phase|pha|map|\w*spine|cervical|thoracic|lumbar|abdomen|knee|pelvis|prostate)\b"
)
# The first that fits decides: a T1 FLAIR is T1-weighted, and a T2 FLAIR is not T2-weighted.
_BY_NAME = (
    ("adc", r"adc"),
    ("dwi", r"dwi|diff\w*|tracew?"),
    ("mra", r"mra|tof\w*|angio\w*"),
    ("swi", r"swip?|swan"),
    ("t2star", r"t2 ?starw?|hemo|t2w? (ffe|gre)|(ffe|gre) t2"),
    ("t1w", r"(3d|[se])?t1(wi?|c|ce|gd)?|mp ?rage|f?spgr|bravo"),
    ("flair", r"\w*flair|dark ?fluid|da fl"),
    ("pd", r"pdw?"),
    ("t2w", r"(3d|[se])?t2(wi?)?"),
)
_OTHER_INVERSION = re.compile(r"\b(dir|stir|psir|fgatir)\b")  # their timings can be a FLAIR's
_BEFORE_CONTRAST = re.compile(r"\b(pre\w*|non ?contrast|native?|wo|w o|without)\b")
_AFTER_CONTRAST = re.compile(
    r"\b(gd|gado?|km|ce|t1(c|ce|gd)|contrast|post ?(con\w*|ga?d\w*)|plus c|c plus)\b"
)


class UnusableSeriesError(Exception):
    """The message says why a series is left out."""


def _words(*texts: str) -> str:
    spelt = " ".join(texts).lower().replace("*", "star").replace("+", " plus ")
    return " ".join(re.findall(r"[a-z0-9]+", spelt))


def _name(tags: Tags) -> str:
    return _words(tags["SeriesDescription"] or tags["ProtocolName"])


def _number(tags: Tags, keyword: str) -> float:
    return float(tags[keyword]) if re.fullmatch(r"[\d.]+", tags[keyword]) else 0


def _by_timing(tags: Tags) -> str | None:
    """The weighting, where the pulse timings leave no doubt. They are in milliseconds."""
    kinds = _words(tags["ScanningSequence"]).split()
    repetition, echo, inversion = (
        _number(tags, f"{name}Time") for name in ("Repetition", "Echo", "Inversion")
    )
    if "ep" in kinds or not (repetition and echo):
        return None
    if inversion:
        if inversion >= 1600 and echo >= 70 and repetition >= 4000:
            return "flair"
        return "t1w" if 400 <= inversion <= 1300 and echo <= 30 else None
    if kinds != ["se"]:
        return None
    if repetition <= 900 and echo <= 30:
        return "t1w"
    return "t2w" if repetition >= 2000 and echo >= 70 else None


def sequence_of(tags: Tags) -> str:
    """By the series' name, or else its timings. Raises if neither tells, or they disagree."""
    if tags["Modality"] != "MR":
        raise UnusableSeriesError("it is not MRI")
    if _NO_SCAN_OF_A_BRAIN.search(_words(_name(tags), tags["ImageType"], tags["BodyPartExamined"])):
        raise UnusableSeriesError("it is a localiser, a derived picture or another body part")
    if _OTHER_INVERSION.search(_name(tags)):
        raise UnusableSeriesError("it is an inversion recovery that no item is about")
    names = (name for name, words in _BY_NAME if re.search(rf"\b({words})\b", _name(tags)))
    by_name, by_timing = next(names, None), _by_timing(tags)
    # Some scanners give a FLAIR no inversion time, and its other timings are a T2's.
    if by_name and by_timing not in (None, by_name) and (by_name, by_timing) != ("flair", "t2w"):
        raise UnusableSeriesError("its name and its timings disagree")
    if sequence := by_name or by_timing:
        return sequence
    raise UnusableSeriesError("neither its name nor its timings tell its sequence")


def contrast_of(tags: Tags) -> bool | None:
    """A scanner may note the agent on a whole study, so a name or a time that says before wins."""
    if _BEFORE_CONTRAST.search(_name(tags)):
        return False
    if 0 < _number(tags, "AcquisitionTime") < _number(tags, "ContrastBolusStartTime"):
        return False
    if _AFTER_CONTRAST.search(_name(tags)):
        return True
    return contrast_of_agent(tags["ContrastBolusAgent"])
