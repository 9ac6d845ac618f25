"""This module reads MR-RATE from the Hugging Face Hub by range requests, and stores no scan."""

import io
import json
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import IO, cast

from huggingface_hub import HfApi, constants, get_hf_file_metadata, hf_hub_url
from huggingface_hub.errors import HfHubHTTPError
from huggingface_hub.hf_api import RepoFile
from huggingface_hub.utils import build_hf_headers, hf_raise_for_status, http_backoff

from braintrace_eval.core.errors import IncompleteError, InputError, explain
from braintrace_eval.imaging.nifti import DamagedFileError
from braintrace_eval.sources.mr_rate.archive import list_series, read_series
from braintrace_eval.sources.mr_rate.naming import COREG_ZIP
from braintrace_eval.sources.source import Found, Series
from braintrace_eval.storage.files import digest, write_atomically

_URL = re.compile(r"hf://datasets/([^/@]+/[^/@]+)(?:@([^/]+))?/?(.*?)/*")
_MAX_DIRECTORY_BYTES = 4096  # a zip's directory lies within this many bytes of its end
_MAX_MEMBER_HEADER_BYTES = 1024


class _RemoteFile(io.RawIOBase):
    """This seekable file serves `zipfile`'s many small reads from two range requests.

    The Hub limits the number of requests.
    """

    def __init__(self, fetch: Callable[[int, int], bytes], size: int, read_ahead: int) -> None:
        self._fetch, self._size, self._read_ahead = fetch, size, read_ahead
        self._position = 0
        self._start = max(0, size - _MAX_DIRECTORY_BYTES)
        self._block = fetch(self._start, size) if size else b""

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = 0) -> int:
        self._position = max(0, offset + (0, self._position, self._size)[whence])
        return self._position

    def read(self, size: int = -1) -> bytes:
        start = min(self._position, self._size)
        end = self._position = self._size if size < 0 else min(self._size, start + size)
        if start < end and not self._start <= start <= end <= self._start + len(self._block):
            ahead = min(self._size, start + self._read_ahead)
            self._start, self._block = start, self._fetch(start, max(end, ahead))
        return self._block[start - self._start : end - self._start]


class HubSource:
    """This source reads MR-RATE from the Hub.

    A location is a zip's path in the repository, at the commit that `find` saw.
    """

    listing_threads = 8

    def __init__(self, url: str, cache: Path) -> None:
        match = _URL.fullmatch(url)
        if not match:
            raise InputError(f"{url} should read like hf://datasets/Forithmus/MR-RATE-coreg.")
        self.root = url.rstrip("/")
        self.repository, self._revision, self._folder = match.groups()
        self._cache = cache
        self._commit: str | None = None
        self._zips: dict[str, tuple[int, str]] = {}

    def __getstate__(self) -> dict[str, object]:
        # A cluster's workers only read members, and need no list of every zip.
        return self.__dict__ | {"_zips": {}}

    @contextmanager
    def _hub_errors(self) -> Iterator[None]:
        """Convert any error of a Hub request in a `with` block to an error that says what to do.

        Denied access or an unknown address gives `InputError`, and anything else `IncompleteError`.
        """
        try:
            yield
        except Exception as error:  # the client raises its own and its transport's
            status = error.response.status_code if isinstance(error, HfHubHTTPError) else None
            if status in (401, 403):
                raise InputError(
                    f"You have not been granted access to {self.repository}, or are not logged in. "
                    f"Request it at https://huggingface.co/datasets/{self.repository}, "
                    "then run `hf auth login`."
                ) from None
            if status == 404:
                raise InputError(f"The Hub has no {self.root}. Check the address.") from None
            raise IncompleteError(
                f"The Hub did not answer for {self.repository} ({explain(error)[:160]}). "
                "The images rendered so far are kept. Run the command again to resume."
            ) from None

    def _list_zips(self) -> dict[str, tuple[int, str]]:
        """Return the size and content id of each zip in this source's folder on the Hub, by path.

        The Hub's listing of MR-RATE takes 99 pages, so it is cached for each commit.
        """
        api = HfApi()
        with self._hub_errors():
            info = api.repo_info(self.repository, repo_type="dataset", revision=self._revision)
        self._commit = info.sha
        cached = self._cache / f"{digest(self.repository, self._commit, self._folder)}.json"
        if cached.exists():
            return {
                path: (size, oid) for path, (size, oid) in json.loads(cached.read_text()).items()
            }
        with self._hub_errors():
            tree = api.list_repo_tree(
                self.repository,
                self._folder or None,
                repo_type="dataset",
                revision=self._commit,
                recursive=True,
            )
            zips = {
                entry.path: (entry.size, entry.lfs.sha256 if entry.lfs else entry.blob_id)
                for entry in tree
                if isinstance(entry, RepoFile) and entry.path.endswith(".zip")
            }
        write_atomically(cached, json.dumps(zips))
        return zips

    def find(self, patient_of: Mapping[str, str]) -> Found:
        self._zips = self._zips or self._list_zips()
        paths = {path.rpartition("/")[2]: path for path in self._zips}
        locations = {u: [paths[u + COREG_ZIP]] for u in patient_of if u + COREG_ZIP in paths}
        native = {uid for uid in patient_of if f"{uid}.zip" in paths and uid not in locations}
        return Found(locations, native, bool(paths))

    def layout(self, location: str) -> str:
        return "zip"

    def stamp(self, location: str) -> str:
        return str(self._zips[location])

    def _url_of(self, location: str) -> str:
        return hf_hub_url(self.repository, location, repo_type="dataset", revision=self._commit)

    def _read_range(self, location: str, start: int, end: int) -> bytes:
        headers = build_hf_headers() | {"Range": f"bytes={start}-{end - 1}"}
        with self._hub_errors():
            timeout = constants.HF_HUB_DOWNLOAD_TIMEOUT
            response = http_backoff("GET", self._url_of(location), headers=headers, timeout=timeout)
            hf_raise_for_status(response)
        if len(response.content) != end - start:
            raise DamagedFileError("the server did not send the byte range that was asked for")
        return response.content

    def _open(self, location: str, read_ahead: int) -> IO[bytes]:
        fetch = partial(self._read_range, location)
        return cast(IO[bytes], _RemoteFile(fetch, self._size_of(location), read_ahead))

    def _size_of(self, location: str) -> int:
        if location in self._zips:
            return self._zips[location][0]
        with self._hub_errors():
            return get_hf_file_metadata(self._url_of(location)).size or 0

    def series(self, location: str) -> list[Series]:
        return list_series(self._open(location, 0), seeking_is_cheap=False)

    def read(self, location: str, series: Series, limit: int | None = None) -> bytes:
        read_ahead = _MAX_MEMBER_HEADER_BYTES + (limit or series.size)
        return read_series(self._open(location, read_ahead), series, limit)
