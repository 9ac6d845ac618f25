"""This module identifies the released item list, and finds the file that `items=` names."""

import re
from pathlib import Path

from braintrace_eval.core.errors import InputError, explain

REPOSITORY = "lanqz7766/BrainTRACE"
REVISION = "1861efc91c93e1de87f607c8d4a973dee1f9e898"
FILE = "data/test.parquet"
SHA256 = "9fb3d82729f4de24e3b9f794496c4bcc50edf45ce9ed0b7f2b9b23c0c731d737"
INSTANCES = {
    ("broad", "closed_form"): 4053,
    ("broad", "open_ended"): 1600,
    ("3D", "closed_form"): 1123,
    ("3D", "open_ended"): 77,
    ("case", "chain"): 420,
}

_HUB_ID = re.compile(r"(?:hf://datasets/)?(\w[\w.-]*/\w[\w.-]*)(?:@(\S+))?")


def file_of(split: str) -> str:
    """Return the path of a split's file in a list's folder. Only a built list has several."""
    return f"data/{split}.parquet"


def locate(source: str | None) -> tuple[Path, str | None]:
    """Find an item list's parquet file, downloading it from the Hub if necessary.

    `source` is a folder, a file or a Hub id, or None for the release. Returns the path and the
    expected SHA-256, which is None unless the file is the pinned release from the Hub.
    """
    if source and Path(source).is_dir():
        for path in (Path(source, FILE), Path(source, "test.parquet")):
            if path.is_file():
                return path, None
        raise InputError(f"{source} holds no {FILE}. Give the item list's folder or parquet file.")
    if source and Path(source).is_file():
        return Path(source), None
    match = _HUB_ID.fullmatch(source or REPOSITORY)
    if not match or match[1].endswith(".parquet"):
        raise InputError(f"No item list at {source}. Give a folder, a parquet file or a Hub id.")
    repository, revision = match[1], match[2] or (REVISION if match[1] == REPOSITORY else None)
    pinned = (repository, revision) == (REPOSITORY, REVISION)
    return _download(repository, revision), SHA256 if pinned else None


def _download(repository: str, revision: str | None) -> Path:
    from huggingface_hub import hf_hub_download

    try:
        return Path(hf_hub_download(repository, FILE, repo_type="dataset", revision=revision))
    except Exception as error:  # the client raises its own, its transport's and the system's
        raise InputError(
            f"Cannot fetch the item list {repository} from the Hub ({type(error).__name__}: "
            f"{explain(error)[:120]}). Give a local copy with --items or BRAINTRACE_ITEMS."
        ) from None
