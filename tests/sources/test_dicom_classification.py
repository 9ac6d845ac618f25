"""What a DICOM volume is taken for, given its name, its physics and its agent."""

import pytest
from benchmark_series_names import compare_with_labels

from braintrace_eval.sources.own.dicom.classification import (
    Acquisition,
    contrast_of,
    require_brain_mri,
    sequence_of,
)
from braintrace_eval.sources.own.dicom.files import TAGS, UnusableSeriesError
from braintrace_eval.sources.own.names import contrast_in_label, contrast_of_agent


def physics(pulses, *times, **more):
    return Acquisition("original", frozenset(pulses.split()), *times)._replace(**more)


UNKNOWN, FLAIR, T2 = Acquisition(), physics("SE IR", 9000, 90, 2500), physics("SE", 4000, 100)
T2_STAR, SPOILED, EPI = physics("GR", 800, 20), physics("GR", 7, 2.4), physics("EP SE", 5000, 80)


def tags(name, **more):
    return dict.fromkeys(TAGS, "") | {"Modality": "MR", "SeriesDescription": name} | more


@pytest.mark.parametrize(
    ("name", "acquisition", "sequence"),
    [
        ("t2_tirm_tra_dark-fluid", UNKNOWN, "flair"), ("Sag CUBE T2 FLAIR", UNKNOWN, "flair"),
        ("Ax T1 FLAIR", UNKNOWN, "t1w"), ("sT1W_3D_TFE", UNKNOWN, "t1w"),
        ("sub-01_T1w", UNKNOWN, "t1w"), ("T1 FA 15 fat sat", UNKNOWN, "t1w"),
        ("Ax T2*", UNKNOWN, "t2star"), ("T2 MPGR", UNKNOWN, "t2star"),
        ("*Ax T2 FSE", UNKNOWN, "t2w"), ("ADC map", UNKNOWN, "adc"),
        ("t2_tirm_tra", FLAIR, "flair"), ("T1", FLAIR, "flair"), ("FLAIR", T2, "flair"),
        ("FLAIR", physics("SE IR", 2000, 20, 860), "t1w"), ("T2", T2_STAR, "t2star"),
        ("t2_swi3d_tra", T2_STAR, "swi"), ("T2", physics("SE", 3000, 12), "pd"),
        ("", physics("GR IR", 2300, 3, 900), "t1w"), ("TOF", SPOILED, "mra"),
        ("head", SPOILED._replace(guess="T1w"), "t1w"), ("head", T2._replace(guess="T1w"), "t2w"),
        ("T2 SPAIR", physics("SE IR", 4000, 90, 200), "t2w"),
        ("ep2d_diff", EPI._replace(image_type="derived diffusion adc"), "adc"),
        ("ep2d_diff", EPI._replace(image_type="derived diffusion tracew"), "dwi"),
    ],
)  # fmt: skip
def test_physics_decides_the_sequence_and_the_name_breaks_ties(name, acquisition, sequence):
    assert sequence_of(name, acquisition) == sequence


@pytest.mark.parametrize(
    ("name", "acquisition"),
    [
        ("series 7", UNKNOWN), ("t2_tirm_tra", UNKNOWN), ("pd+t2_tse", UNKNOWN),
        ("TOF neck carotids", UNKNOWN), ("MRV 2D TOF", UNKNOWN),
        ("Sag T2 C-SPINE", T2), ("T1 SUB", UNKNOWN), ("DIR tra", FLAIR), ("T1 PSIR", UNKNOWN),
        ("t2_tirm_tra", physics("SE IR", 5000, 60, 200)), ("T2", SPOILED), ("T2", EPI),
        ("t2_ci3d_tra", UNKNOWN), ("head", SPOILED), ("head", physics("SE", 9000, 90)),
        ("T1", FLAIR._replace(image_type="derived")), ("FAT: T1 IDEAL", SPOILED),
        ("t1_dixon_F", SPOILED), ("SWI phase", T2_STAR), ("ep2d_diff_FA", EPI), ("eADC", EPI),
        ("SWI", T2_STAR._replace(image_type="derived mnip")),
        ("T1", SPOILED._replace(image_type="original real")),
        ("DTI", EPI._replace(image_type="derived diffusion fa")),
    ],
)  # fmt: skip
def test_a_doubtful_volume_is_excluded(name, acquisition):
    with pytest.raises(UnusableSeriesError):
        sequence_of(name, acquisition)


@pytest.mark.parametrize(
    "other", [{"Modality": "CT"}, *({"BodyPartExamined": part} for part in ("LSPINE", "NECK"))]
)
def test_only_brain_mri_is_converted(other):
    with pytest.raises(UnusableSeriesError):
        require_brain_mri(tags("T1", **other))


def contrasts(names, **more):
    return {name: contrast_of(tags(f"T1 {name}", **more), "t1w") for name in names.split("|")}


@pytest.mark.parametrize(
    ("names", "alone", "with_agent"),
    [
        ("NO CONTRAST|before contrast|w/o|non-enhanced|preGd|PRE|PRE: processed|C-", False, False),
        ("ohne KM|oKM|nativ|sans gado|pré Gd|sin contraste|s/c|senza m.d.c.", False, False),
        ("sem contraste|zonder contrast|avant injection de gadolinium", False, False),
        ("+C PREOP|+C w/o FS|KM prescan|POST|POST FS|stealth-post : Processed", True, True),
        ("PRE OP POST GAD|con mdc|c/c|na contrast|ohne FS mit KM|Gd-DTPA", True, True),
        ("w/o FS|PREOP|post op|post-RT|post processed|POST FOSSA|24 cm", None, True),
        ("POST STROKE|POST CRANIOTOMY|post shunt|POST-TRAUMA|post CVA", None, True),
        ("contrast refused|S/CTE|s. KM", False, False),
        ("w/wo contrast|pre and post|sans IV|-GAD", None, None),
    ],
)
def test_a_name_says_whether_a_t1_is_after_contrast(names, alone, with_agent):
    assert contrasts(names) == dict.fromkeys(names.split("|"), alone)
    given = contrasts(names, ContrastBolusAgent="Gadovist")
    assert given == dict.fromkeys(names.split("|"), with_agent)


@pytest.mark.parametrize(
    ("texts", "contrast"),
    [
        ("0 ml|0.0|none|NO|kein KM|not given|declined|patient refused", False),
        ("Gadovist|10 ml Dotarem|0.1 mmol/kg|Y", True),
        ("|-|ANONYMIZED|Gadovist 0 ml|NaCl", None),
    ],
)
def test_an_agent_field_may_deny_contrast(texts, contrast):
    assert {text: contrast_of_agent(text) for text in texts.split("|")} == dict.fromkeys(
        texts.split("|"), contrast
    )


def test_bids_labels_share_the_negations():
    labels = ["ohneKM", "mpragenocontrast", "sansGado", "mprageGad", "post"]
    assert list(map(contrast_in_label, labels)) == [False, False, False, True, None]


def test_an_agent_counts_only_if_it_was_given_before_the_series():
    given = {"ContrastBolusAgent": "Gadovist", "ContrastBolusStartTime": "1015"}
    changes = [{"AcquisitionTime": "100000"}, {"AcquisitionTime": "103000.5"}]
    changes += [{"ContrastBolusVolume": "0.0"}]
    assert [contrast_of(tags("T1", **given | c), "t1w") for c in changes] == [False, True, None]
    assert contrast_of(tags("T1 +C", ContrastBolusAgent="none"), "t1w") is None


def test_an_agent_is_doubted_before_the_first_series_that_is_named_for_it():
    names = enumerate(["T1 tra", "T1 tra KM", "T1 cor"], 2)
    study = [tags(name, SeriesNumber=str(n), ContrastBolusAgent="Gadovist") for n, name in names]
    assert [contrast_of(each, "t1w", study) for each in study] == [None, True, True]


def test_real_names_get_their_model_labelled_sequence_and_contrast():
    assert compare_with_labels() == {
        "sequence": {"correct": 200},
        "contrast": {"correct": 199, "withheld": 1},
    }


def test_a_protocol_for_the_brain_and_the_spine_is_accepted():
    assert sequence_of("T1 AX BRAIN/C-SPINE", UNKNOWN) == "t1w"
