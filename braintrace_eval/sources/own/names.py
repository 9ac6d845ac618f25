"""This module recognises the names that people give to MRI sequences and to contrast."""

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
_IGNORED_PARTS = r"weighted|axial|sagittal|coronal|[23]d"
_IGNORED_WORDS = {"ax", "tra", "sag", "cor", "se", "tse", "fse", "fs"}
_YES = rf"y|yes|true|1(\.0+)?|x|\+|{_WITH}|gad\w+|dotarem|omniscan|magnevist|(pro|multi)hance"
_NO = rf"no|false|0(\.0+)?|none|{_WITHOUT}"
_UNKNOWN = ("", "na", "unknown", "?")


def _letters(text: str) -> str:
    return re.sub(r"[\s_/()-]", "", text.lower())


def sequence_called(text: str) -> tuple[str, bool | None]:
    """Parse a sequence's name, such as "T1 post-Gd", into a sequence and a contrast flag.

    The flag is None if the name does not mention contrast. An unknown name raises ValueError.
    """
    spelt = re.sub(r"-c\s*$", " pre", text.lower()) if " -" in text else text.lower()
    words = re.findall(r"[^\W_]+", spelt.replace("*", "star"))
    name = re.sub(_IGNORED_PARTS, "", "".join(w for w in words if w not in _IGNORED_WORDS))
    for sequence, pattern in _SEQUENCES.items():
        if re.fullmatch(pattern, name):
            return sequence, None
        for contrast, mark in ((False, _WITHOUT), (True, _WITH)):
            if re.fullmatch(f"({pattern})({mark})|({mark})({pattern})", name):
                return sequence, contrast
    raise ValueError(f"the sequence {text!r} is not one that we know. Write one of {KNOWN_NAMES}")


def contrast_stated(text: str) -> bool | None:
    """Convert a table cell that says whether contrast was given to True, False or None.

    The cell holds yes, no, or a known agent's name. An empty or "unknown" cell gives None.
    Unrecognised text raises ValueError.
    """
    answer = _letters(text)
    if answer in _UNKNOWN:
        return None
    for contrast, pattern in ((False, _NO), (True, _YES)):
        if re.fullmatch(pattern, answer):
            return contrast
    raise ValueError(f"the contrast {text!r} should be yes, no or empty")


def contrast_of_agent(text: str) -> bool | None:
    """Return whether the text of a contrast-agent field says that contrast was given.

    An empty or "unknown" field gives None. Any unrecognised text is taken for an agent's name, and
    so means yes.
    """
    try:
        return contrast_stated(text)
    except ValueError:
        return True


def contrast_in_label(label: str) -> bool | None:
    """Return True if a label such as BIDS's `acq-` says with contrast, False if without, or None.

    A bare "post" is ignored, because it may mean after surgery.
    """
    found = re.search(r"(pre|non?|without|wo)?(contrast|gad)", label.lower())
    return not found[1] if found else None
