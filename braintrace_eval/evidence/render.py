"""This module draws planned views into the cache, by MRI study, reading each file once."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, field

from braintrace_eval.core.errors import IncompleteError
from braintrace_eval.evidence.protocols import PROTOCOLS
from braintrace_eval.evidence.store import save_array, save_geometry
from braintrace_eval.imaging.grid import Grid
from braintrace_eval.imaging.native import resample
from braintrace_eval.imaging.nifti import DamagedFileError, Volume, read_volume
from braintrace_eval.imaging.pixels import Pixels
from braintrace_eval.imaging.png import encode_png
from braintrace_eval.imaging.resampling import Frame
from braintrace_eval.imaging.slices import Cut, draw_upright, in_mirror_image, mirror_image
from braintrace_eval.sources.source import Damage, Series, Source
from braintrace_eval.storage.files import write_atomically


@dataclass
class FileJob:
    """A file job lists what to render from one scan, with the cache path of each output."""

    images: dict[Cut, str] = field(default_factory=dict)
    volumes: dict[Frame | None, str] = field(default_factory=dict)
    geometry: str | None = None
    loaded: Volume | None = None  # if the caller has read the file already


@dataclass
class StudyJob:
    """A study job lists what to render from the scans of one MRI study."""

    source: Source
    protocol: str
    uid: str
    location: str
    files: dict[Series, FileJob] = field(default_factory=dict)


Executor = Callable[[Sequence[StudyJob]], Iterator[list[Damage]]]


def _draw_cuts(
    protocol: str, volume: Volume, cuts: Collection[Cut], original: Volume | None = None
) -> Iterator[tuple[list[Cut], Pixels]]:
    if upright := [cut for cut in cuts if cut.upright]:
        yield from draw_upright(volume, upright, original)
    if others := [cut for cut in cuts if not cut.upright]:
        yield from PROTOCOLS[protocol].draw(volume, others)


def pictures(
    protocol: str, volume: Volume, cuts: Collection[Cut]
) -> Iterator[tuple[list[Cut], Pixels]]:
    """Draw cuts from a volume under a protocol, mirroring the volume for the cuts that ask.

    Yields each distinct image once, with the cuts that produce it.
    """
    yield from _draw_cuts(protocol, volume, [cut for cut in cuts if not cut.mirrored])
    if mirrored := [cut for cut in cuts if cut.mirrored]:
        grid, original_cuts = Grid.of(volume.header), defaultdict(list)
        for cut in mirrored:
            original_cuts[in_mirror_image(cut, grid)].append(cut)
        for moved, pixels in _draw_cuts(protocol, mirror_image(volume), original_cuts, volume):
            yield [cut for each in moved for cut in original_cuts[each]], pixels


def _render_file(study: StudyJob, series: Series, job: FileJob) -> None:
    volume = job.loaded or read_volume(study.source.read(study.location, series))
    for cuts, pixels in pictures(study.protocol, volume, job.images):
        content = encode_png(pixels)
        for cut in cuts:
            write_atomically(job.images[cut], content, sync=False)
    if job.geometry:
        save_geometry(job.geometry, volume.header)
    for frame, path in job.volumes.items():
        save_array(path, resample(volume, frame))


def render_study(study: StudyJob) -> list[Damage]:
    """Render one MRI study's job into the cache, and return any damaged files."""
    damage = []
    for series, job in study.files.items():
        try:
            _render_file(study, series, job)
        except DamagedFileError as error:
            damage.append(Damage(study.uid, series.file_name, str(error)))
        except OSError as error:
            raise IncompleteError(
                f"Cannot write to the cache: {error.strerror}. Free some disk space, or choose "
                "another folder with --cache, and run this again."
            ) from None
    return damage
