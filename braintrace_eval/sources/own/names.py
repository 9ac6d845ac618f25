"""What people call sequences, and how they say that contrast was given."""

import re

_SEQUENCES = {
    "flair": r"(t2w?)?(flair|darkfluid)|t2f",
    "t1w": r"t1(wi?)?|(t1w?)?(mprage|spgr|bravo)",
    "t2w": r"t2(wi?)?",
    "swi": r"swi",
    "t2star": r"t2starw?",
    "pd": r"pdw?",
    "dwi": r"dwi",
    "adc": r"adc",
    "mra": r"mra|tof|angio",
}
KNOWN_NAMES = "T1, T1c, T2, FLAIR, SWI, T2*, PD, DWI, ADC and MRA"
_AGENT = r"(contrast(enhanced)?|gadolinium|gado?|gd|ce|c|km)"
_WITHOUT = rf"(pre|non?|without|wo){_AGENT}?|n|native|unenhanced"
_WITH = rf"post{_AGENT}?|(with)?{_AGENT}"
_OF_NO_CONSEQUENCE = r"weighted|axial|sagittal|coronal|[23]d"
_WORDS_OF_NO_CONSEQUENCE = {"ax", "tra", "sag", "cor", "se", "tse", "fse", "fs"}
_YES = rf"y|yes|true|1(\.0+)?|x|\+|{_WITH}|gad\w+|dotarem|omniscan|magnevist|(pro|multi)hance"
_NO = rf"no|false|0(\.0+)?|none|{_WITHOUT}"
_UNKNOWN = ("", "na", "unknown", "?")


def _letters(text: str) -> str:
    return re.sub(r"[\s_/()-]", "", text.lower())


def sequence_called(text: str) -> tuple[str, bool | None]:
    """The sequence, and whether the name says that it was taken after contrast."""
    spelt = re.sub(r"-c\s*$", " pre", text.lower()) if " -" in text else text.lower()
    words = re.findall(r"[^\W_]+", spelt.replace("*", "star"))
    name = re.sub(
        _OF_NO_CONSEQUENCE, "", "".join(w for w in words if w not in _WORDS_OF_NO_CONSEQUENCE)
    )
    for sequence, pattern in _SEQUENCES.items():
        if re.fullmatch(pattern, name):
            return sequence, None
        for contrast, mark in ((False, _WITHOUT), (True, _WITH)):
            if re.fullmatch(f"({pattern})({mark})|({mark})({pattern})", name):
                return sequence, contrast
    raise ValueError(f"the sequence {text!r} is not one that we know. Write one of {KNOWN_NAMES}")


def contrast_stated(text: str) -> bool | None:
    """Whether contrast was given, from a cell that says yes or no, or names the agent."""
    answer = _letters(text)
    if answer in _UNKNOWN:
        return None
    for contrast, pattern in ((False, _NO), (True, _YES)):
        if re.fullmatch(pattern, answer):
            return contrast
    raise ValueError(f"the contrast {text!r} should be yes, no or empty")


def contrast_of_agent(text: str) -> bool | None:
    """Whether contrast was given, from a field for the agent, where any name means yes."""
    try:
        return contrast_stated(text)
    except ValueError:
        return True


def contrast_in_label(label: str) -> bool | None:
    """Whether a label such as BIDS's `acq-` says contrast. A bare "post" may mean surgery."""
    found = re.search(r"(pre|non?|without|wo)?(contrast|gad)", label.lower())
    return not found[1] if found else None
