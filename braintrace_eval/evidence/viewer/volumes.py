"""This module draws the slices that a model requests, keeping recently used volumes in memory."""

import os
from collections import OrderedDict

from braintrace_eval.core.errors import IncompleteError
from braintrace_eval.evidence.collection import Evidence
from braintrace_eval.evidence.render import FileJob, StudyJob, render_study
from braintrace_eval.evidence.views import View
from braintrace_eval.imaging.nifti import DamagedFileError, Volume, read_volume
from braintrace_eval.sources.source import Damage, Series

_MAX_BYTES = 2**30  # the total size of the volumes held in memory


class UnviewableError(Exception):
    def __init__(self, damage: Damage) -> None:
        super().__init__(str(damage))
        self.damage = damage


class ViewerVolumes:
    """This class draws the viewer's slices from a size-limited cache of recently used volumes.

    Only one thread may use it.
    """

    def __init__(self, evidence: Evidence, max_bytes: int = _MAX_BYTES) -> None:
        self._evidence, self._max_bytes = evidence, max_bytes
        self._volumes: OrderedDict[Series, Volume] = OrderedDict()  # the last used comes last

    @property
    def bytes_held(self) -> int:
        return sum(volume.header.file_size for volume in self._volumes.values())

    def _job(self, uid: str) -> StudyJob:
        catalogue = self._evidence.catalogue
        location = catalogue.studies[uid].location
        if not (catalogue.source and location):
            raise IncompleteError("The viewer needs the scans themselves. Give them with --scans.")
        return StudyJob(catalogue.source, "corrected", uid, location)

    def _volume(self, job: StudyJob, series: Series) -> Volume:
        if series not in self._volumes:
            self._volumes[series] = read_volume(job.source.read(job.location, series))
        self._volumes.move_to_end(series)
        while len(self._volumes) > 1 and self.bytes_held > self._max_bytes:
            self._volumes.popitem(last=False)
        return self._volumes[series]

    def image(self, view: View) -> str:
        """Return the path of a view's image in the cache, drawing the image first if necessary.

        A damaged scan raises `UnviewableError`.
        """
        uid, series = view.study_uid, view.series
        path = self._evidence.store.image(view, "corrected")
        if os.path.exists(path):
            return path
        job = self._job(uid)
        try:
            job.files[series] = FileJob({view.cut: path}, loaded=self._volume(job, series))
        except DamagedFileError as error:
            raise UnviewableError(Damage(uid, series.file_name, str(error))) from None
        for damage in render_study(job):
            raise UnviewableError(damage)
        return path
