"""This module reads the images in the cache."""

import io
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

import numpy as np
from PIL import Image
from pybase64 import b64encode_as_string

from braintrace_eval.core.errors import IncompleteError
from braintrace_eval.imaging.png import HEAD_LENGTH, PNG_END, hash_of, stated_hash, stated_size


def read_png(path: str) -> bytes:
    """Read a cached PNG's bytes, and raise `IncompleteError` if it is missing or truncated.

    In that case the file and all empty images in the cache are deleted, so the next run draws them
    again.
    """
    content = b""
    with suppress(FileNotFoundError), open(path, "rb", buffering=0) as file:
        content = file.read()
    if not content.endswith(PNG_END):
        # Images are renamed into place but not synced, so a power cut can leave many empty.
        Path(path).unlink(missing_ok=True)
        for other in Path(path).parents[1].glob("*/*.png"):
            with suppress(FileNotFoundError):
                if not other.stat().st_size:
                    other.unlink()
        raise IncompleteError(f"The cached image {path} is gone or cut short. Run this again.")
    return content


def as_base64(path: str) -> str:
    return b64encode_as_string(read_png(path))


def as_data_uri(path: str) -> str:
    return f"data:image/png;base64,{as_base64(path)}"


def open_png(path: str) -> Image.Image:
    """Load a cached PNG into memory, as an image that holds no file handle and no file name."""
    image = Image.open(io.BytesIO(read_png(path)))
    image.load()
    return image


@lru_cache(maxsize=16384)
def read_head(path: str) -> bytes:
    """Return a cached PNG's first bytes, which hold its size and pixel hash.

    The result is memoised.
    """
    with suppress(FileNotFoundError), open(path, "rb", buffering=0) as file:
        if len(head := file.read(HEAD_LENGTH)) == HEAD_LENGTH:
            return head
    return read_png(path)


def png_size(path: str) -> tuple[int, int]:
    return stated_size(read_head(path))


def pixel_hash(path: str) -> str:
    return stated_hash(read_head(path)) or hash_of(np.asarray(open_png(path)))


def drawn_alike(path: str) -> list[str]:
    """Return the file names of the other cached images with the same cut and pixels as `path`.

    Only the same MRI study's images are compared. Matches were drawn from another copy of its
    files.
    """
    image = Path(path)
    others = sorted(image.parent.glob(f"*.{image.name.partition('.')[2]}"))
    return [o.name for o in others if o != image and pixel_hash(str(o)) == pixel_hash(path)]
