"""MR-RATE on the Hugging Face Hub, read by range requests and never stored."""

import json
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from huggingface_hub import HfApi, constants, hf_hub_url
from huggingface_hub.errors import HfHubHTTPError
from huggingface_hub.hf_api import RepoFile
from huggingface_hub.utils import build_hf_headers, hf_raise_for_status, http_backoff

from braintrace_eval.errors import IncompleteError, InputError, explain
from braintrace_eval.files import digest, write_atomically
from braintrace_eval.imaging.nifti import DamagedFileError
from braintrace_eval.sources.mr_rate.archive import list_members, read_member
from braintrace_eval.sources.mr_rate.discovery import COREG_ZIP
from braintrace_eval.sources.source import Found, SeriesFile

_URL = re.compile(r"hf://datasets/([^/@]+/[^/@]+)(?:@([^/]+))?/?(.*?)/*")


class HubUnreachableError(IncompleteError):
    pass


class HubSource:
    """A location is a zip's path in the repository, at the commit that `find` saw."""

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
    def _asking(self) -> Iterator[None]:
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
            raise HubUnreachableError(
                f"The Hub did not answer for {self.repository} ({explain(error)[:160]}). "
                "What is rendered is kept: run this again."
            ) from None

    def _list_zips(self) -> dict[str, tuple[int, str]]:
        """Every zip's size and content id. The list takes 99 pages, so it is kept per commit."""
        api = HfApi()
        with self._asking():
            info = api.repo_info(self.repository, repo_type="dataset", revision=self._revision)
        self._commit = info.sha
        kept = self._cache / f"{digest(self.repository, self._commit, self._folder)}.json"
        if kept.exists():
            return {path: (size, oid) for path, (size, oid) in json.loads(kept.read_text()).items()}
        with self._asking():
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
        write_atomically(kept, json.dumps(zips))
        return zips

    def find(self, patient_of: Mapping[str, str]) -> Found:
        self._zips = self._zips or self._list_zips()
        paths = {path.rpartition("/")[2]: path for path in self._zips}
        locations = {u: [paths[u + COREG_ZIP]] for u in patient_of if u + COREG_ZIP in paths}
        native = {uid for uid in patient_of if f"{uid}.zip" in paths and uid not in locations}
        return Found(locations, native, bool(paths))

    def stamp(self, location: str) -> str:
        return str(self._zips[location])

    def _read_range(self, location: str, start: int, end: int) -> bytes:
        url = hf_hub_url(self.repository, location, repo_type="dataset", revision=self._commit)
        headers = build_hf_headers() | {"Range": f"bytes={start}-{end - 1}"}
        with self._asking():
            timeout = constants.HF_HUB_DOWNLOAD_TIMEOUT
            response = http_backoff("GET", url, headers=headers, timeout=timeout)
            hf_raise_for_status(response)
        if len(response.content) != end - start:
            raise DamagedFileError("the server did not send the byte range that was asked for")
        return response.content

    def files(self, location: str) -> list[SeriesFile]:
        return list_members(partial(self._read_range, location), self._zips[location][0])

    def read(self, location: str, file: SeriesFile, limit: int | None = None) -> bytes | memoryview:
        return read_member(partial(self._read_range, location), file, limit)
