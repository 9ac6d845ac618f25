"""This module recognises the names that people give to MRI sequences and to contrast."""

import re
import unicodedata
from contextlib import suppress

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

# These words are mainly English, German, French, Spanish, Italian, Portuguese and Dutch.
_NEGATION = (
    r"no|non|not|without|wo|minus|excl|ohne|keine?|sine|sans|pas|sin|senza|sem|nao|zonder|geen|"
    r"niet|ut[ae]n|uden|bez"
)
_BEFORE = r"pre|prae|pra|before|prior|vor|avant|antes|prima|voor"
_LINK = r"i v|iv|to|of|the|any|use|d|de|del|di|do|du|el|la|l|meio|medio|mezzo|produit|gabe"
_CONTRAST_WORD = (
    r"[ck]ontrast\w*|gad(?!get)\w*|gd\w{0,4}|km|cm|mdc|pdc|ce|enhanced|enh|inj|inje[ck]\w+|"
    r"dotarem|omniscan|magnevist|clariscan|(pro|multi)hance"
)
_SIGNED = r"(c|gd|gado?|km|ce|mdc|contrast)"
_SPELLINGS = (
    (r"\bw ?[/\\.-] ?o(ut)?\b", " without "),
    (r"\d ?cm\b", " "),  # a length, and not a contrast medium
    (r"\bs[/.] ?(c(te)?\b|km\b|(?=contr|gad|gd))|[ck]ontrast(frei|free|s.z|los)", " no gd "),
    (r"\bc/ ?c(te)?\b|\bm\.d\.c\b", " gd "),
    (rf"(?<!\S)-(?!c\b){_SIGNED}\b", " pre post "),  # the dash may be a minus or a separator
    (r"(?<![a-z])(t1(?:wi?)?)(?=pre|post|gd|km|ce?\b|nativ|wo\b)", r"\1 "),
    (rf"({_NEGATION}|{_BEFORE})?([ck]ontrast|gad(?!get))", r" \1 \2"),
    (rf"\b({_NEGATION}|{_BEFORE}|post|with|mit|nach|un|o)(gd|km|mdc|enh\w*|con|ce?)\b", r"\1 \2"),
    (rf"\b{_SIGNED}(-(?!\S)| *\(-\))|\(-\) *{_SIGNED}\b|(?<!\S)-c\b", " no gd "),
    (r"\b(pre|post)\s*[:;,]", r"\1 end "),  # "POST: processed" is not "post-processed"
    (r"\+ ?c\b|\bc ?\+|\bt1(wi?)? c\b(?![/-])", " gd "),
)
_EVENTS = (
    r"op|oper\w*|chir\w*|surg\w*|resec\w*|biops\w*|bx|rt|xrt|srs|gk|gamma\w*|rad|radi[aeo]\w*|"
    r"chemo\w*|treat\w*|tx|therap\w*|abla\w*|embo\w*|implant\w*|dbs|mortem|natal|ictal|plan\w*|"
    r"proc\w*|scan|norm\w*|shim\w*|sat|fossa|foss|to ant\w*|\d+ ?(day|week|month|year)s?"
)
_TECHNIQUES = r"fs|fat\w*|sat|spir|spair|mtc?|fc|flow|moco|motion|angle|sel\w*|gap"
_ABOUT_OTHER_THINGS = (
    rf"\b({_BEFORE}|post) ({_EVENTS})\b|\b({_NEGATION}) ({_TECHNIQUES})\b|"
    r"\b(phase|transfer|mt|high|low|multi|dual) contrast\b(?! enh)|\bant (to )?post\b|"
    r"\bce (ffe|fast)\b"  # these vendors' sequences need no agent
)
_BOTH = (
    r"\b(w|with|mit|avec|con|com|met|post) (and |und |et |y |e |en )?"
    rf"(without|wo|ohne|sans|sin|senza|sem|zonder|pre)\b|\b({_NEGATION}|{_BEFORE}) "
    r"(and |und |et |y |e |en )?(w|with|mit|avec|com|met|post|nach|apres|na)\b|"
    r"\b(sin y|senza e) con\b|\bw?wow\b|\bwwo\b|\b[sn] contrast\b"
)
_NOT_GIVEN = r"not given|refus\w*|declin\w*|(with)?held|cancel\w*|omit\w*|abgelehnt"
_DENIAL = (
    rf"\b({_NEGATION}|{_BEFORE}|un|o|v)( ({_LINK}|{_CONTRAST_WORD}))* ({_CONTRAST_WORD}|con|c)\b|"
    rf"\b({_CONTRAST_WORD}) (free|frei|none|no$|nein|{_NOT_GIVEN})\b|"
    r"\b(nati(v[eoa]?|e?f)|blanco)\b"
)
_BARE_BEFORE = r"\b(pre|prae|plain|nc|basale|simple)\b|\b(without|wo|ohne|sans|senza|zonder)$"
# Before any other word, "post" may be about an event, as in "post stroke".
_BARE_AFTER = (
    rf"\bpost($| (end|other|{_TECHNIQUES}|[a-z]|\w*\d\w*|ax|axial|tra\w?|sag\w*|cor|coronal|"
    r"brain|head|[ft]?se|ir|\w*spgr|mp ?rage|bravo|vibe|flair|space|cube|[ft]fe|mpr|iso|thin|"
    r"vol\w*|reformat\w*|rfmt|repeat|rpt|delay\w*|stealth|brainlab|nav\w*|tera|blade|prop\w*)\b)"
)
_NO_AGENT = (
    r"(0+ ?)+(ml|cc|mmol( kg)?|mg)?|nein|nee|nessuno|aucun|ninguno|nenhum|nil|"
    rf"(.* )?({_NOT_GIVEN})( .*)?"
)
_NOT_AN_AGENT = r"anon\w*|removed|deidentified|null|nan|unk|not? (spec|avail|known)\w*|saline|nacl"
_NO_DOSE = r"(?<![\d.,])0+([.,]0+)? ?(ml|cc|mmol|mg)"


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


def words_of(text: str) -> str:
    """Return a text's words in lower case, without accents, and separated by single spaces."""
    letters = (c for c in unicodedata.normalize("NFKD", text) if not unicodedata.combining(c))
    return " ".join(re.findall(r"[^\W_]+", "".join(letters).casefold()))


def _contrast_words(name: str) -> str:
    """Split a name into words, with signs such as "+C" and "w/o" spelt out."""
    text = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).replace("_", " ").lower()
    for pattern, words in _SPELLINGS:
        text = re.sub(pattern, words, text)
    return re.sub(_ABOUT_OTHER_THINGS, "other", words_of(text))


def contrasts_named(name: str, *, is_t1: bool = False) -> set[bool]:
    """Return what a scan's name says about contrast: True for after, and False for before.

    The set has both values if the name is unclear, as "pre and post" is. A bare "pre" or "post"
    counts only with `is_t1`.
    """
    words = _contrast_words(name)
    if re.search(_BOTH, words):
        return {False, True}
    words, denials = re.subn(_DENIAL, "other", words)
    agent = re.search(rf"\b({_CONTRAST_WORD}|(post|with) (c|con))\b", words)
    is_unclear = agent and re.search(rf"\b({_NEGATION})\b", words[: agent.start()])
    is_before = denials or is_unclear or (is_t1 and re.search(_BARE_BEFORE, words))
    is_after = agent or (is_t1 and re.search(_BARE_AFTER, words))
    if not (is_before or is_after) and re.search(rf"\b({_NEGATION})\b", words):
        return {False, True} if is_t1 else set()  # it may deny contrast in words that we lack
    return {value for value, is_named in ((False, is_before), (True, is_after)) if is_named}


def contrast_in_label(label: str) -> bool | None:
    """Return True if a label such as BIDS's `acq-` says with contrast, False if without, or None.

    A bare "post" is ignored, because it may mean after surgery.
    """
    named = contrasts_named(label)
    return named.pop() if len(named) == 1 else None


def contrast_of_agent(text: str) -> bool | None:
    """Return whether the text of a contrast-agent field says that contrast was given.

    An empty, anonymised or unclear field gives None. Any other unrecognised text is taken for an
    agent's name, and so means yes.
    """
    words = words_of(text)
    if re.fullmatch(_NO_AGENT, words):
        return False
    if not words.strip("x") and text.strip().lower() not in ("x", "+"):
        return None
    if re.fullmatch(_NOT_AN_AGENT, words) or re.search(_NO_DOSE, text.lower()):
        return None
    with suppress(ValueError):
        return contrast_stated(text)
    if named := contrasts_named(text):
        return named.pop() if len(named) == 1 else None
    return not re.match(rf"({_NEGATION}|none)\b", words)
