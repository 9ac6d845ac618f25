"""DICOM-SEG files, from highdicom to a mask on the converted scan."""

import shutil
from pathlib import Path

import nibabel as nib
import nrrd
import numpy as np
import pydicom
import pytest
from pydicom.sr.codedict import codes

from braintrace_eval.imaging.masks import MaskMeaning
from braintrace_eval.imaging.nifti import DamagedFileError
from braintrace_eval.sources.own import open_cohort
from braintrace_eval.sources.own.mask_files import label_names
from braintrace_eval.sources.own.masks import read_mask
from tests.support.building import answers
from tests.support.dicom import edit, write_segmentation, write_series
from tests.support.planting import Ball, egg, moved, turn, with_balls

pytestmark = pytest.mark.usefixtures("world")

HEAD = egg((4, 3, 6), (36, 56, 20))
BALLS = Ball((-28, 12, 20), 24), Ball((24, -20, -24), 16)
SCAN = moved(with_balls(HEAD, BALLS)[0], turn((14, -9, 11), (5, -8, 12)))
LEFT, RIGHT = (np.asarray(with_balls(HEAD, [ball])[1].dataobj) for ball in BALLS)
BRAIN = (np.asarray(SCAN.dataobj) > 0).astype(np.uint8)


@pytest.fixture
def series():
    return write_series("dicom/flair", image=SCAN)


def opened():
    cohort = open_cohort("dicom", Path("cache").absolute())
    return cohort, [mask for visit in cohort.visits.values() for mask in visit.masks]


def lesion_sizes(**meaning):
    (mask,) = opened()[1]
    return [len(lesion.voxels) for lesion in read_mask(mask, MaskMeaning(**meaning)).lesions]


@pytest.mark.parametrize("kind", ["BINARY", "LABELMAP", "FRACTIONAL"])
@pytest.mark.parametrize("axes", [(0, 1, 2), (1, 2, 0)])
def test_a_segmentation_marks_the_same_voxels_of_an_oblique_scan(kind, axes):
    affine = SCAN.affine[:, [*axes, 3]]
    series = write_series("dicom/1", image=nib.Nifti1Image(SCAN.dataobj.transpose(axes), affine))
    segments = {"Lesion A": LEFT.transpose(axes), "Lesion B": RIGHT.transpose(axes)}
    write_segmentation("dicom/seg", series, segments, kind)
    (mask,) = opened()[1]
    labels, scan = (nib.load(each.path).get_fdata() for each in (mask, mask.scans[0]))
    assert np.array_equal(labels > 0, scan == 250)
    assert nib.affines.apply_affine(nib.load(mask.path).affine, np.argwhere(labels == 1))[0, 0] < 0
    assert lesion_sizes(labels=("lesion b",)) == [RIGHT.sum()]


def test_omitted_frames_do_not_thicken_the_others(series):
    two_slices = LEFT * 0
    two_slices[10:14, 20:24, [5, 11]] = 1
    write_segmentation("dicom/seg", series, {"Segment 1": two_slices})
    file = pydicom.dcmread("dicom/seg")
    del file.SharedFunctionalGroupsSequence[0].PixelMeasuresSequence[0].SpacingBetweenSlices
    del file.ReferencedSeriesSequence  # the frames still name their source images
    file.save_as("dicom/seg")
    assert file.NumberOfFrames == 2 and lesion_sizes() == [16, 16]


def test_overlapping_segments_keep_all_their_voxels(series):
    write_segmentation("dicom/seg", series, {"brain": BRAIN, "Läsion": LEFT})
    (mask,) = opened()[1]
    layers, header = nrrd.read(str(mask.path))
    scan = nib.load(mask.scans[0].path)
    assert (
        np.array_equal(layers[0] == 1, scan.get_fdata() > 0) and layers[1].sum() == 2 * LEFT.sum()
    )
    assert [header[f"Segment1_{key}"] for key in ("Name", "LabelValue", "Layer")] == [
        "Lasion", "2", "1",
    ]  # fmt: skip
    in_lps = np.vstack([header["space directions"][1:], header["space origin"]]).T
    assert np.allclose(in_lps * [[-1], [-1], [1]], scan.affine[:3])
    assert lesion_sizes(labels=("lasion",)) == [LEFT.sum()]


def test_a_segment_is_a_lesion_only_if_its_label_or_its_type_says_so(series):
    write_segmentation("dicom/seg", series, {"GTV": LEFT}, coded=codes.SCT.Mass)
    assert lesion_sizes() == lesion_sizes(labels=("GTV",)) == [LEFT.sum()]
    write_segmentation("dicom/seg", series, {"Ventricle": LEFT})
    with pytest.raises(DamagedFileError, match="--mask-labels"):
        lesion_sizes()


@pytest.mark.filterwarnings("ignore:Encoding an empty segmentation")
def test_an_empty_segmentation_means_no_lesion(series):
    write_segmentation("dicom/seg", series, {"Lesion": LEFT * 0})
    assert lesion_sizes() == []


def test_probabilities_need_a_threshold_and_occupancies_do_not(series):
    segments = {"Tumor": 0.8 * LEFT + 0.3 * RIGHT}
    write_segmentation("dicom/seg", series, segments, "FRACTIONAL")
    assert lesion_sizes(threshold=0.2) == [LEFT.sum(), RIGHT.sum()]
    with pytest.raises(DamagedFileError, match="--mask-threshold"):
        lesion_sizes()
    write_segmentation("dicom/seg", series, segments, "FRACTIONAL", fractional_type="OCCUPANCY")
    assert lesion_sizes() == [LEFT.sum()]


def test_files_of_separate_lesions_are_merged_and_two_readings_are_not(series):
    write_segmentation("dicom/seg1", series, {"Lesion": LEFT})
    write_segmentation("dicom/seg2", series, {"Lesion": RIGHT})
    shutil.copy("dicom/seg2", "dicom/seg2-copy")
    (mask,) = opened()[1]
    assert (
        lesion_sizes() == [LEFT.sum(), RIGHT.sum()] and len(label_names(mask.path, mask.top)) == 2
    )
    write_segmentation("dicom/seg3", series, {"Tumour, second reader": LEFT})
    cohort, masks = opened()
    assert not masks and "several segmentations of the same lesion" in "".join(cohort.left_out)


def test_a_bad_segmentation_excludes_only_its_own_mask(series):
    write_segmentation("dicom/good", series, {"Lesion": LEFT})
    for at, name in enumerate(["absent", "cut", "frame", "shifted"]):
        other = write_series(f"dicom/{at}", image=SCAN, date=f"201{at}0101")
        write_segmentation(f"dicom/{name}", other, {"Lesion": LEFT})
    shutil.rmtree("dicom/0")
    Path("dicom/cut").write_bytes(Path("dicom/cut").read_bytes()[:-200])
    edit("dicom/frame", FrameOfReferenceUID="1.2.3")
    write_series("dicom/3", image=moved(SCAN, turn((0, 0, 0), (0, 0, -300))), date="20130101")
    cohort, masks = opened()
    reasons = "is missing", "is damaged", "another frame of reference", "does not lie on the slices"
    assert len(masks) == 1 and len(cohort.visits) == 4
    assert all(reason in line for reason, line in zip(reasons, cohort.left_out, strict=True))


@pytest.mark.slow
def test_an_export_with_segmentations_gives_lesion_items_without_a_table(braintrace):
    for year, diameter in ((2020, 14), (2021, 26)):
        scan, mask = with_balls(egg(), [Ball((-28, 12, 0), diameter)])
        scan = moved(scan, turn((6, -4, year % 7), (3, -5, 8)))
        series = write_series(f"dicom/{year}", image=scan, date=f"{year}0101")
        write_segmentation(f"dicom/{year}.dcm", series, {"Lesion": mask.dataobj})
    assert "come from the DICOM-SEG" in braintrace("check", "--items", "", "--scans", "dicom")
    braintrace("build", "--scans", "dicom", "--out", "items")
    assert set(answers("L1.3")) == {"left"} and set(answers("L3.1")) == {"increased"}
