"""Reading and drawing, against the plain recipe through nibabel, NumPy and SciPy."""

import gzip
import io
import itertools
import struct

import nibabel as nib
import numpy as np
import pytest
from PIL import Image
from scipy import ndimage

from braintrace_eval.imaging import native
from braintrace_eval.imaging.nifti import DamagedFileError, read_volume
from braintrace_eval.imaging.pixels import window
from braintrace_eval.imaging.png import encode_png
from braintrace_eval.imaging.slices import Cut, draw_as_stored, draw_upright
from tests.support.data import gzipped, nifti, noise

PLANES = ("sagittal", "coronal", "axial")
CUTS = [
    cut for plane in PLANES for cut in (Cut(plane), Cut(plane, 1, 4), Cut(plane, projection=True))
]
STORAGE_ORDERS = [
    "".join(codes)
    for axes in itertools.permutations(["RL", "AP", "SI"])
    for codes in itertools.product(*axes)
]


def scaled(values):
    positive = values[values > 0]
    low, high = np.percentile(positive, [1, 99]) if positive.size else (values.min(), values.max())
    return np.clip((values - low) / max(high - low, 1e-6), 0, 1)


def by_the_recipe(voxels, cut):
    axis = PLANES.index(cut.plane)
    n = voxels.shape[axis]
    values = (
        voxels.max(axis)
        if cut.projection
        else voxels.take(round(0.25 * (n - 1)) if cut.steps else n // 2, axis)
    )
    image = Image.fromarray((np.rot90(np.nan_to_num(scaled(values))) * 255).astype(np.uint8))
    image.thumbnail((512, 512), Image.Resampling.LANCZOS)
    return np.asarray(image)


def draw(drawing, content, cuts=CUTS):
    return {cut: pixels for alike, pixels in drawing(read_volume(content), cuts) for cut in alike}


def random_file(seed):
    rng = np.random.default_rng(seed)
    shape = [*rng.integers(2, 30, 3), *([3] if seed % 5 == 0 else [])]
    shape[seed % 3] += 1100 * (seed % 7 == 0)
    dtype = np.dtype(rng.choice(["u1", "i2", "u2", "i4", "f4", "f8"]))
    voxels = (
        np.abs(rng.normal(60, 60, shape))
        if dtype.kind == "u"
        else rng.normal(rng.choice([60, -400]), 60, shape)
    )
    kind = nib.Nifti2Image if seed % 4 == 0 else nib.Nifti1Image
    header = kind.header_class(endianness=">" if seed % 3 == 0 else "<")
    header.set_data_dtype(dtype)
    image = kind(voxels.astype(dtype), np.diag([-1.0, 1, 3, 1]), header)
    if seed % 2:
        image.header.set_slope_inter(rng.choice([0.37, -2.5, 4201.88]), rng.choice([0, -11.3, 50]))
    content = image.to_bytes()
    return content, kind.from_bytes(content)


@pytest.mark.parametrize("seed", range(60))
def test_paper_pixels_match_the_reference_for_any_type_scaling_and_byte_order(seed):
    content, image = random_file(seed)
    voxels = image.get_fdata()[..., 0] if image.ndim == 4 else image.get_fdata()
    for cut, pixels in draw(
        draw_as_stored, gzip.compress(content, 1) if seed % 6 else content
    ).items():
        assert np.array_equal(
            Image.open(io.BytesIO(encode_png(pixels))), by_the_recipe(voxels, cut)
        ), cut


@pytest.mark.parametrize("seed", [1, 2, 3, 6, 9, 11])
def test_native_volumes_match_the_reference_implementation(seed):
    content, image = random_file(seed)
    voxels = nib.as_closest_canonical(image).get_fdata(dtype=np.float32)
    expected = ndimage.zoom(
        scaled(voxels), np.divide(native.SHAPE, voxels.shape), order=1, mode="nearest"
    )
    np.testing.assert_allclose(native.resample(read_volume(content)), expected, atol=2e-3)


def test_flat_and_empty_slices_are_black():
    assert not window(np.zeros((4, 4))).any() and not window(np.full((4, 4), 7, np.uint16)).any()


def test_nan_is_black_and_blanks_a_projection_ray_only_under_paper():
    voxels = np.abs(noise("nan")) + 1
    voxels[3, 4, 9] = np.nan
    content, projection = gzipped(nifti(voxels)), Cut("axial", projection=True)
    for cut, pixels in draw(draw_as_stored, content).items():
        assert np.array_equal(pixels, by_the_recipe(voxels.astype(float), cut))
    without = gzipped(nifti(np.nan_to_num(voxels)))
    assert np.array_equal(
        draw(draw_upright, content)[projection], draw(draw_upright, without)[projection]
    )


def test_gzip_in_several_members_or_with_padding_is_read():
    raw = nifti(noise("x")).to_bytes()
    for content in (
        gzip.compress(raw[:9000]) + gzip.compress(raw[9000:]),
        gzip.compress(raw) + bytes(64),
        gzip.compress(raw + bytes(10)),
    ):
        assert np.array_equal(read_volume(content).stored, noise("x"))


def _with_shape(*shape):
    raw = bytearray(nifti(noise("x")).to_bytes())
    struct.pack_into("<3h", raw, 42, *shape)
    return gzip.compress(raw)


GOOD = gzipped(nifti(noise("x")))


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "empty"),
        (GOOD[:-3000], "truncated"),
        (GOOD[:-4], "truncated"),
        (GOOD[:-8] + bytes(4) + GOOD[-4:], "checksum"),
        (GOOD[:9000] + b"\xff\x00" + GOOD[9002:], "corrupt"),
        (b"version https://git-lfs.github.com/spec/v1", "no whole NIfTI header"),
        (_with_shape(30000, 30000, 30000), "over the limit"),
        (_with_shape(1000, 1000, 500), "more than the file can hold"),
        (_with_shape(20, 24, 19), "fewer voxels"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_damaged_file_is_refused_with_its_cause(content, cause):
    with pytest.raises(DamagedFileError, match=cause):
        read_volume(content)


def test_a_corrupted_byte_never_silently_changes_the_voxels():
    rng = np.random.default_rng(0)
    for position in [*range(200), *rng.integers(len(GOOD), size=100)]:
        spoilt = bytearray(GOOD)
        spoilt[position] ^= 1 << rng.integers(8)
        try:
            voxels = read_volume(bytes(spoilt)).stored
        except DamagedFileError:
            continue
        assert np.array_equal(voxels, noise("x"))


def test_corrected_pixels_are_the_same_in_all_48_storage_orders():
    image, cuts = nifti(noise("x", (14, 17, 8)), (0.9, 1.1, 4)), [*CUTS, Cut("oblique")]
    tilt = nib.affines.from_matvec(nib.eulerangles.euler2mat(0.3, -0.2, 0.25))
    expected = draw(draw_upright, gzipped(image), cuts)
    assert len(STORAGE_ORDERS) == 48 and np.array_equal(
        expected[Cut("oblique")], expected[Cut("axial")]
    )
    for storage in STORAGE_ORDERS:
        stored = nifti(noise("x", (14, 17, 8)), (0.9, 1.1, 4), storage)
        for cut, pixels in draw(
            draw_upright, gzipped(nib.Nifti1Image(stored.dataobj, tilt @ stored.affine)), cuts
        ).items():
            assert np.array_equal(pixels, expected[cut]), (storage, cut)


@pytest.mark.parametrize("storage", ["RAS", "LAS", "PSR"])
def test_a_left_anterior_superior_marker_follows_the_radiological_convention(storage):
    voxels = np.ones((20, 20, 20), np.float32)
    voxels[:4, -4:, -4:] = 100
    drawn = draw(draw_upright, gzipped(nifti(voxels, storage=storage)))
    corners = {}
    for plane in PLANES:
        rows, columns = np.nonzero(drawn[Cut(plane, projection=True)])
        corners[plane] = (
            "top" if rows.mean() < 10 else "bottom",
            "left" if columns.mean() < 10 else "right",
        )
    assert corners == {
        "axial": ("top", "right"),
        "coronal": ("top", "right"),
        "sagittal": ("top", "left"),
    }


def test_a_sphere_in_thick_slices_is_round_in_every_plane():
    x, y, z = np.ogrid[-60:61, -70:71, -65:66:5]
    content = gzipped(nifti(1 + 99 * (x**2 + y**2 + z**2 <= 42.5**2).astype(np.float32), (1, 1, 5)))
    for plane in PLANES:
        inside = draw(draw_upright, content)[Cut(plane)] > 127
        assert abs(inside.any(0).sum() - 85) <= 1 and abs(inside.any(1).sum() - 85) <= 1


def test_the_longer_side_is_at_most_512():
    content = gzipped(nifti(noise("x", (30, 30, 20)), (0.2, 0.2, 8)))
    assert draw(draw_upright, content)[Cut("sagittal")].shape == (512, 19)
