"""This module caches one patient's scans in memory while that patient's items are made."""

from contextlib import suppress

from braintrace_eval.imaging.brain import Brain, find_brain
from braintrace_eval.imaging.grid import Grid
from braintrace_eval.imaging.head import Head
from braintrace_eval.imaging.nifti import (
    HEADER_WITHIN,
    DamagedFileError,
    Header,
    read_header,
    read_volume,
)
from braintrace_eval.sources.catalogue import Catalogue
from braintrace_eval.sources.source import Series


class PatientScans:
    """This class reads one patient's scans, and loads each header and volume at most once."""

    def __init__(self, catalogue: Catalogue) -> None:
        self._catalogue = catalogue
        self._headers: dict[Series, Header | None] = {}
        self._brains: dict[Series, Brain] = {}
        self.loaded: dict[Series, Head] = {}

    def _read(self, uid: str, series: Series, limit: int | None = None) -> bytes:
        source, location = self._catalogue.source, self._catalogue.studies[uid].location
        if not (source and location):
            raise DamagedFileError("only the image cache remembers it")
        return source.read(location, series, limit)

    def header(self, uid: str, series: Series) -> Header | None:
        """Return a scan's NIfTI header, or None if it is unreadable or has no orientation."""
        if series not in self._headers:
            self._headers[series] = None
            with suppress(DamagedFileError):
                header = read_header(self._read(uid, series, HEADER_WITHIN))
                Grid.of(header)
                self._headers[series] = header
        return self._headers[series]

    def grid(self, uid: str, series: Series) -> Grid | None:
        header = self.header(uid, series)
        return Grid.of(header) if header else None

    def head(self, uid: str, series: Series) -> Head:
        """Load a scan's volume as a `Head`. Raise `DamagedFileError` if it cannot be read."""
        if series not in self.loaded:
            self.loaded[series] = Head(read_volume(self._read(uid, series)))
        return self.loaded[series]

    def brain(self, uid: str, series: Series) -> Brain:
        """Find the brain in a scan. Raise `NoBrainError` or `DamagedFileError` if that fails."""
        if series not in self._brains:
            head = self.head(uid, series)
            self._brains[series] = find_brain(head, is_t1=series.sequence == "t1w")
        return self._brains[series]
