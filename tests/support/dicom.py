"""Small DICOM series and segmentations, written with pydicom and highdicom."""

from pathlib import Path

import highdicom as hd
import nibabel as nib
import numpy as np
import pydicom
from pydicom.sr.codedict import codes
from pydicom.uid import ExplicitVRLittleEndian, MRImageStorage, generate_uid

from tests.support.planting import egg

TINY = egg((12, 12, 16), (12, 14, 6))


def timings(pulses, repetition, echo, inversion=None, **more):
    times = {"ScanningSequence": pulses.split(), "RepetitionTime": repetition, "EchoTime": echo}
    return times | ({"InversionTime": inversion} if inversion else {}) | more


FLAIR, T1, T2 = timings("SE IR", 9000, 90, 2500), timings("SE", 500, 10), timings("SE", 4000, 100)


def write_series(folder, name="FLAIR", image=TINY, *, date="20210315", study=None, first=1, **tags):
    """Write a file for each slice of the image's last axis, and return the paths."""
    Path(folder).mkdir(parents=True, exist_ok=True)
    in_lps, zooms = np.diag([-1, -1, 1, 1]) @ image.affine, nib.affines.voxel_sizes(image.affine)
    study_uid = generate_uid(entropy_srcs=[tags.get("PatientID", ""), study or date])
    shared = {
        "SOPClassUID": MRImageStorage, "Modality": "MR", "SpecificCharacterSet": "ISO_IR 192",
        "PatientID": "MRN4471203", "PatientName": "", "PatientSex": "", "PatientBirthDate": "",
        "StudyDate": date, "StudyTime": "", "StudyID": "", "AccessionNumber": "",
        "StudyInstanceUID": study_uid, "FrameOfReferenceUID": study_uid, "SeriesNumber": 1,
        "SeriesInstanceUID": generate_uid(entropy_srcs=[str(folder)]), "SeriesDescription": name,
        "ImageType": ["ORIGINAL", "PRIMARY"], "SliceThickness": round(zooms[2], 5),
        "ImageOrientationPatient": (in_lps[:3, :2] / zooms[:2]).T.round(7).ravel().tolist(),
        "PixelSpacing": zooms[1::-1].round(5).tolist(), "Rows": image.shape[1],
        "Columns": image.shape[0], "SamplesPerPixel": 1, "BitsAllocated": 16, "BitsStored": 16,
        "HighBit": 15, "PixelRepresentation": 0, "PhotometricInterpretation": "MONOCHROME2",
    }  # fmt: skip
    paths = []
    for at in range(image.shape[2]):
        file = pydicom.Dataset()
        file.update(shared | ({} if "ScanningSequence" in tags else FLAIR) | tags)
        file.InstanceNumber, file.SOPInstanceUID = first + at, generate_uid()
        file.ImagePositionPatient = nib.affines.apply_affine(in_lps, [0, 0, at]).round(5).tolist()
        file.PixelData = np.asarray(image.dataobj)[:, :, at].T.astype("<u2").tobytes()
        file.file_meta = pydicom.dataset.FileMetaDataset()
        file.file_meta.TransferSyntaxUID = ExplicitVRLittleEndian
        paths.append(Path(folder, f"IM{(first + at) * 11 % 97}"))  # not in the slices' order
        file.save_as(paths[-1], enforce_file_format=True)
    return paths


def edit(path, **tags):
    file = pydicom.dcmread(path)
    file.update(tags)
    file.save_as(path)


def write_segmentation(path, series, segments, kind="BINARY", coded=codes.SCT.Tissue, **options):
    """`segments` maps each label to its voxels, in the axis order of the series' image."""
    described = [
        hd.seg.SegmentDescription(number, label, coded, coded, "MANUAL")
        for number, label in enumerate(segments, 1)
    ]
    pixels = np.stack([np.asarray(voxels).T for voxels in segments.values()], -1)
    hd.seg.Segmentation(
        [pydicom.dcmread(each) for each in series], pixels, kind, described, hd.UID(), 99,
        hd.UID(), 1, "Tests", "Tests", "1", "1", **options,
    ).save_as(path)  # fmt: skip
