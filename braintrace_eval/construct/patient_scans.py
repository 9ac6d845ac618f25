"""One patient's scans while their items are made: each header and volume is read once at most."""

from contextlib import suppress

from braintrace_eval.imaging.grid import Grid
from braintrace_eval.imaging.nifti import (
    HEADER_WITHIN,
    DamagedFileError,
    Volume,
    read_header,
    read_volume,
)
from braintrace_eval.sources.catalogue import Catalogue
from braintrace_eval.sources.source import Series


class PatientScans:
    def __init__(self, catalogue: Catalogue) -> None:
        self._catalogue = catalogue
        self._grids: dict[Series, Grid | None] = {}
        self.loaded: dict[Series, Volume] = {}

    def _read(self, uid: str, series: Series, limit: int | None = None) -> bytes:
        source, location = self._catalogue.source, self._catalogue.studies[uid].location
        if not (source and location):
            raise DamagedFileError("only the image cache remembers it")
        return source.read(location, series, limit)

    def grid(self, uid: str, series: Series) -> Grid | None:
        """The series' grid, or None if its header cannot be read."""
        if series not in self._grids:
            self._grids[series] = None
            with suppress(DamagedFileError):
                self._grids[series] = Grid.of(read_header(self._read(uid, series, HEADER_WITHIN)))
        return self._grids[series]

    def volume(self, uid: str, series: Series) -> Volume:
        if series not in self.loaded:
            self.loaded[series] = read_volume(self._read(uid, series))
        return self.loaded[series]
