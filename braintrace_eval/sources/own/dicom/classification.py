"""This module identifies a DICOM volume's sequence and contrast: by physics first, then by name.

dcm2niix's `BidsGuess` is experimental and covers only some vendors, so it only replaces a name that
says nothing. dcm-classifier is not used: it has no class for PD, SWI or MRA, and it needs ITK and
ONNX Runtime.
"""

import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from braintrace_eval.sources.own.dicom.files import Tags, UnusableSeriesError
from braintrace_eval.sources.own.names import contrast_of_agent, contrasts_named, words_of

UNKNOWN = "neither its timings nor its name tell its sequence"

_LOCALISER = "it is a localiser or a calibration scan"
_OTHER_BODY_PART = "it shows another body part"
_DERIVED = "it is a map, a projection or a subtraction"
_FUNCTIONAL = "it is a perfusion, functional or spectroscopy series"
_NOT_MAGNITUDE = "it is a phase, real or imaginary image"
_FAT = "it is the fat image of a Dixon scan"
_OTHER_INVERSION = "it is an inversion recovery, such as STIR, that no item is about"
_STEADY_STATE = "it is a balanced steady-state sequence, such as CISS, that no item is about"
_DISAGREE = "its name and its timings disagree"

_BODY_PARTS = (
    r"\w*spine|cervical|thoracic|lumbar|abdomen\w*|knee|pelvis|prostate|breast|liver|kidney|heart|"
    r"chest|shoulder|extremity|[hbl]ws|neck|hals|carotids?"
)
_HEAD = r"brain|head|kopf|cerebr\w*"
_VENOGRAM = "it shows the veins, which no item is about"
_EXCLUDED_NAMES = {
    _LOCALISER: r"locali[sz]\w*|loc|\w*scout|survey|calib\w*|3 ?pl(ane)?|field ?map\w*",
    _VENOGRAM: r"mrv|venogra\w*",
    _DERIVED: (
        r"projection|\w?mip|minip|sub(?! ?\d)|subtr\w*|(?<!adc )maps?|t[12](star)?(map|rho)\w*|"
        r"qsm|r2star|e ?adc|exp|exponential|colfa|fractional|tensor(?! imag)|(rel|r)?cb[fv]|mtt|ttp"
    ),
    _FUNCTIONAL: r"(?<!pre )(?<!post )(perf\w*|dsc|dce|pwi)|p?c?asl|bold|(rs)?fmri|svs|csi",
    _OTHER_INVERSION: r"(3d)?(dir|stir|psir)(?<!\d dir)(?! \d\d\b)|fgatir|wmn\w*|inv ?[12]",
    _STEADY_STATE: r"(3d)?(ciss|fiesta)\w*|ci3d\w*|true?fi\w*|b ?[ft]fe|b?ssfp|basg",
}
_EXCLUDED_TYPES = {
    _LOCALISER: r"localizer|field ?map\w*",
    _FAT: r"f|fat(?! s[au])",
    _NOT_MAGNITUDE: r"p|r|i|phase|real|imaginary",
    _DERIVED: r"projection|m(in|n)?ip|sub|subtraction|(?<!adc )map|fa|eadc|exp|tensor|aniso",
    _FUNCTIONAL: r"perfusion|asl|fmri|r?cb[fv]|mtt|ttp",
}
_GRADIENT_ECHO = r"gre?|f?fe|mpgr|fl[23]d\w*|me[23]d\w*|medic|merge|flash|mffe"
_T1 = r"(3d|ax|sag|cor|tra|[sev])?t1(?!\d)\w*"
_T2 = r"(3d|ax|sag|cor|tra|[sev])?t2(?!\d)\w*"
_FLAIR = r"\w*flair\w*|dark ?fluid|da fl"
_DIFFUSION = r"[sed]?dwi\w*|dti|diff|diffusi\w*|tracew?|b ?1000"
# The first match wins: a T1 FLAIR is T1-weighted, and a T2 FLAIR is not T2-weighted.
_BY_NAME = {
    "adc": r"d?adc\w*|apparent diff\w*",
    "dwi": _DIFFUSION,
    "mra": r"mra|(3d)?tof\w*|angio\w*",
    "swi": r"[sev]?swi([23]d|p)?|e?swan|ven ?bold",
    "t2star": (
        r"t2w? ?star\w*|ha?emo|mpgr|t2w?(gre|ffe)|"
        rf"{_T2} (.* )?({_GRADIENT_ECHO})|(gre|ffe) (.* )?{_T2}"
    ),
    "t1w": rf"{_T1}|\w*mp2? ?rage|(ir)?f?spgr|bravo|vibe",
    "flair": _FLAIR,
    "pd": r"pdw?|proton density",
    "t2w": _T2,
}
_BY_GUESS = {"T1w": "t1w", "FLAIR": "flair", "T2w": "t2w", "angio": "mra", "dwi": "dwi"}
# Scanners' names use the first of each pair loosely for the second.
_LOOSE_NAMES = {("t2w", "flair"), ("t2w", "t2star"), ("t2w", "pd"), ("flair", "t1w")}
_MIN_INVERSION_MS = 80  # some scanners record a fat-suppression pulse as a shorter inversion


class Acquisition(NamedTuple):
    """An acquisition holds the physics of one volume. Times are in ms, and 0 means unknown."""

    image_type: str = ""  # as lower-case words
    pulses: frozenset[str] = frozenset()  # DICOM's SE, GR, IR, EP and MP
    repetition: float = 0
    echo: float = 0
    inversion: float = 0
    flip_degrees: float = 0
    guess: str = ""  # the BIDS suffix that dcm2niix suggests

    @classmethod
    def of(cls, sidecar: Mapping[str, Any], tags: Tags) -> "Acquisition":
        """Read an acquisition from dcm2niix's sidecar of a volume, and from its series' tags."""
        types = words_of(f"{sidecar.get('ImageType', '')} {sidecar.get('ImageTypeText', '')}")
        if _has(r"(in|out|of|opp) phase", types):  # dcm2niix takes Dixon's echoes for phase images
            types = types.replace("phase", "echo")
        kinds = f"{sidecar.get('ScanningSequence')} {sidecar.get('SequenceVariant')}"
        enhanced = {"SPIN": "SE", "GRADIENT": "GR"}.get(tags["EchoPulseSequence"], "")
        seconds = (sidecar.get(f"{name}Time", 0) for name in ("Repetition", "Echo", "Inversion"))
        repetition, echo, inversion = (round(1000 * float(each), 3) for each in seconds)
        return cls(
            types,
            frozenset(re.findall(r"SE|GR|IR|EP|MP", f"{kinds} {enhanced}")),
            repetition,
            echo,
            inversion if inversion >= _MIN_INVERSION_MS else 0,
            float(sidecar.get("FlipAngle", 0)),
            str(sidecar.get("BidsGuess", [""])[-1]).rpartition("_")[2],
        )

    @property
    def is_gradient_echo(self) -> bool:
        if self.pulses & {"SE", "GR"}:
            return "SE" not in self.pulses
        return 0 < self.repetition < 100 or (0 < self.flip_degrees < 50 and self.echo < 60)


class _Physics(NamedTuple):
    likeliest: str | None  # the sequence, unless the name says that it is one of the others
    others: tuple[str, ...] = ()


def _has(pattern: str, words: str) -> bool:
    return bool(re.search(rf"\b({pattern})\b", words))


def _words(name: str) -> str:
    return words_of(re.sub(r"(?i)(?<=t2)(w? ?)\*", r"\1star ", name))


def require_brain_mri(tags: Tags) -> None:
    """Raise `UnusableSeriesError` if a series' tags show that it is not worth converting."""
    if tags["Modality"] != "MR":
        raise UnusableSeriesError("it is not MRI")
    if tags["SamplesPerPixel"] not in ("", "1"):
        raise UnusableSeriesError("it is a colour image")
    _require_head(words_of(tags["BodyPartExamined"]))
    _require_usable_name(_words(tags["SeriesDescription"] or tags["ProtocolName"]))


def _require_head(words: str) -> None:
    # A protocol for two parts may name both. A scan without a brain is excluded later.
    if _has(_BODY_PARTS, words) and not _has(_HEAD, words):
        raise UnusableSeriesError(_OTHER_BODY_PART)


def _require_usable_name(words: str) -> None:
    _require_head(words)
    for reason, pattern in _EXCLUDED_NAMES.items():
        if _has(pattern, words.replace("ven bold", "swi")):
            raise UnusableSeriesError(reason)


def _require_anatomical_image(words: str, acquisition: Acquisition) -> None:
    """Raise `UnusableSeriesError` for a map, or a fat or phase image, of a usable sequence."""
    for reason, pattern in _EXCLUDED_TYPES.items():
        if _has(pattern, acquisition.image_type):
            raise UnusableSeriesError(reason)
    is_dixon = _has(r"m?dixon|ideal|flex", f"{words} {acquisition.image_type}")
    is_named_fat = re.search(r"^fat (?!s[au])|\bfat (only|image)", words) or (
        is_dixon and _has(r"f|fat(?! s[au])", words)
    )
    if is_named_fat and not _has(r"w|water|ip|in echo", acquisition.image_type):
        raise UnusableSeriesError(_FAT)
    is_named_phase = _has(
        r"(?<!in )(?<!of )(?<!out )(?<!opp )(?<!opposed )(filt)?pha(se)?|ph$|real|imag(inary)?",
        words,
    )
    if is_named_phase and not _has(r"mag(nitude)?", words):  # one series can hold both
        raise UnusableSeriesError(_NOT_MAGNITUDE)
    is_diffusion = _has(_DIFFUSION, words) or "EP" in acquisition.pulses or words == "fa"
    if is_diffusion and _has(r"fa|md|rd|ad|b ?0$", words) and not _has(r"b ?[1-9]\d+", words):
        raise UnusableSeriesError(_DERIVED)  # elsewhere, FA is the flip angle


def _by_name(words: str) -> str | None:
    words = re.sub(rf"\b(to|on|\w*reg\w*) ({_T1}|{_T2})", "", words)  # the target of a registration
    named = next((name for name, pattern in _BY_NAME.items() if _has(pattern, words)), None)
    return None if named in ("t1w", "pd") and _has(_T2, words) else named


def _with_inversion(acquisition: Acquisition) -> _Physics:
    echo, inversion = acquisition.echo, acquisition.inversion
    if 1300 <= inversion <= 3000 and echo >= 60 and acquisition.repetition >= 3000:
        return _Physics("flair")
    if 400 <= inversion <= 1500 and echo <= 40:
        return _Physics("t1w")
    if acquisition.is_gradient_echo and inversion < 400:
        return _Physics(None, ("t1w", "mra"))
    raise UnusableSeriesError(_OTHER_INVERSION)


def _gradient_echo(acquisition: Acquisition) -> _Physics:
    if acquisition.echo >= 13 and acquisition.flip_degrees < 50:
        return _Physics("t2star", ("swi",))
    if 0 < acquisition.echo < 9:  # too short for susceptibility to show
        return _Physics("t1w" if "MP" in acquisition.pulses else None, ("t1w", "mra"))
    return _Physics(None, ("t1w", "mra", "t2star", "swi"))


def _spin_echo(acquisition: Acquisition, *, is_inverted: bool) -> _Physics | None:
    """Return what a spin echo without an inversion time can be. Some scanners omit that time."""
    repetition, echo = acquisition.repetition, acquisition.echo
    if repetition <= 1000 and echo <= 30:
        return _Physics("t1w")
    if repetition >= 1800 and echo <= 40:
        return _Physics(None, ("t1w",)) if is_inverted else _Physics("pd")
    if repetition < 1000 or echo < 60:
        return None
    if is_inverted:
        return _Physics(None, ("flair",) if repetition >= 4000 else ())
    # A FLAIR's other timings are those of a T2 with a long repetition time.
    return _Physics("t2w" if repetition < 8000 else None, ("t2w", "dwi", "adc"))


def _by_physics(acquisition: Acquisition, *, is_named_inverted: bool) -> _Physics | None:
    """Return the sequences that an acquisition can be, or None if its physics does not tell."""
    if _has("adc", acquisition.image_type):
        return _Physics("adc")
    if _has("diffusion|tracew", acquisition.image_type):
        return _Physics("dwi", ("adc",))
    if "EP" in acquisition.pulses:
        return _Physics(None, ("dwi", "adc", "swi", "t2star", "flair"))
    if _has("swi", acquisition.image_type):
        return _Physics("swi")
    has_timings = acquisition.repetition and acquisition.echo
    if has_timings and acquisition.inversion:
        return _with_inversion(acquisition)
    if acquisition.is_gradient_echo:
        return _gradient_echo(acquisition)
    if has_timings and ("SE" in acquisition.pulses or acquisition.echo >= 60):
        return _spin_echo(acquisition, is_inverted=is_named_inverted or "IR" in acquisition.pulses)
    return None


def sequence_of(name: str, acquisition: Acquisition) -> str:
    """Return a volume's sequence, given its series' name and its acquisition.

    The physics says which sequences are possible, and the name chooses among them. A wrong sequence
    would make an item's answer incorrect, so any doubt raises `UnusableSeriesError`.
    """
    words = _words(name)
    _require_usable_name(words)
    _require_anatomical_image(words, acquisition)
    if _has("spair|spir", words) and acquisition.inversion < 400:  # it inverts only the fat
        acquisition = acquisition._replace(inversion=0, pulses=acquisition.pulses - {"IR"})
    named, is_inverted = _by_name(words), _has(rf"{_FLAIR}|tirm?|ir", words)
    physics = _by_physics(acquisition, is_named_inverted=is_inverted)
    if physics is None:
        if named is None or (named == "t2w" and is_inverted):  # a FLAIR or a STIR
            raise UnusableSeriesError(UNKNOWN)
        return named
    hint = named or (None if physics.likeliest else _BY_GUESS.get(acquisition.guess))
    if hint and hint in (physics.likeliest, *physics.others):
        return hint
    if physics.likeliest is None:
        raise UnusableSeriesError(_DISAGREE if named else UNKNOWN)
    # A derived image may have its timings from the header of another series.
    is_doubtful = "derived" in acquisition.image_type and physics.likeliest not in ("adc", "swi")
    if named and is_doubtful and (named, physics.likeliest) not in _LOOSE_NAMES:
        raise UnusableSeriesError(_DISAGREE)
    if (named, physics.likeliest) == ("t1w", "pd"):  # perhaps a T1 FLAIR without its inversion time
        raise UnusableSeriesError(_DISAGREE)
    return physics.likeliest


def _time(text: str) -> float:
    """Convert a DICOM time to the number HHMMSS, or to 0 if it is missing or invalid."""
    found = re.match(r"\d{2,6}", text.replace(":", ""))
    return float(found[0].ljust(6, "0")) if found else 0


def _by_agent(tags: Tags) -> bool | None:
    given = contrast_of_agent(tags["ContrastBolusAgent"])
    # Scanners also write a volume of 0 when the operator enters none.
    return None if given and re.fullmatch(r"0+\.?0*", tags["ContrastBolusVolume"]) else given


def _named_contrasts(tags: Tags, *, is_t1: bool) -> set[bool]:
    return contrasts_named(tags["SeriesDescription"] or tags["ProtocolName"], is_t1=is_t1)


def _may_precede_injection(tags: Tags, study: Sequence[Tags], *, is_t1: bool) -> bool:
    """Return whether a series' agent may have been recorded for the whole of its MRI study.

    That is so if a series before contrast has an agent too. It is also likely for a T1 that comes
    before the first series whose name says that it is after contrast.
    """
    named = [(each, _named_contrasts(each, is_t1=True)) for each in study]
    if any(_by_agent(each) and contrasts == {False} for each, contrasts in named):
        return True
    after = [_series_number(each) for each, contrasts in named if contrasts == {True}]
    return is_t1 and _series_number(tags) < min(after, default=0)


def _series_number(tags: Tags) -> int:
    return int(tags["SeriesNumber"]) if tags["SeriesNumber"].isdecimal() else 0


def contrast_of(tags: Tags, sequence: str, study: Sequence[Tags] = ()) -> bool | None:
    """Return whether a series was taken after contrast, or None if its tags do not agree on that.

    The name and the time of the injection override a recorded agent. `study` has the tags of all
    series of the same MRI study.
    """
    is_t1 = sequence == "t1w"
    evidence, by_agent = _named_contrasts(tags, is_t1=is_t1), _by_agent(tags)
    is_before_bolus = 0 < _time(tags["AcquisitionTime"]) < _time(tags["ContrastBolusStartTime"])
    if is_before_bolus or by_agent is False:
        evidence.add(False)
    if by_agent and not evidence and not _may_precede_injection(tags, study, is_t1=is_t1):
        return True
    return evidence.pop() if len(evidence) == 1 else None
