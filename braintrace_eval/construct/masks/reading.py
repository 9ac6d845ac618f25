"""This module reads one patient's masks, and pairs each mask with the scan that will show it."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from braintrace_eval.construct.facts import CohortStudy, Exclusion
from braintrace_eval.construct.masks.scans import MaskedScan
from braintrace_eval.construct.patient_scans import PatientScans
from braintrace_eval.imaging.brain import Brain
from braintrace_eval.imaging.head import Head
from braintrace_eval.imaging.masks import MaskMeaning
from braintrace_eval.imaging.nifti import DamagedFileError
from braintrace_eval.sources.own import OwnScans
from braintrace_eval.sources.own.masks import mask_to_use, read_mask
from braintrace_eval.sources.own.scans import Mask
from braintrace_eval.sources.source import MriStudy, Series

NO_MASK = "it has no mask, which is not taken for an empty one"
DOES_NOT_FIT = (
    "what its mask marks does not stand out in its scan. The mask may be mirrored, of another "
    "scan, or a change mask, which goes in the column change_mask"
)


@dataclass
class MaskReader:
    """This class reads one patient's masks, and records an exclusion for each unusable mask."""

    cohort: OwnScans
    meaning: MaskMeaning
    files: Mapping[str, MriStudy]
    scans: PatientScans
    exclusions: list[Exclusion] = field(default_factory=list)
    unmatched: list[MaskedScan] = field(default_factory=list)  # whose masks the images contradict

    def exclude(self, study: CohortStudy, reason: str, detail: str = "") -> None:
        self.exclusions.append(Exclusion("masks", study.study_uid, reason, detail))

    def _scan(self, study: CohortStudy, series: Series) -> tuple[CohortStudy, Series, Head, Brain]:
        uid = study.study_uid
        return study, series, self.scans.head(uid, series), self.scans.brain(uid, series)

    def _on_each_scan(self, study: CohortStudy, masks: Sequence[Mask]) -> list[MaskedScan]:
        """Read one of a visit's masks, and return it paired with each scan that could show it.

        Usually this is only the scan that the mask was most likely drawn on. Labels that the user
        chose, or that may mark enhancement, may be visible only on another scan, so all scans are
        then returned. Raise `DamagedFileError` if the mask cannot be used.
        """
        mask = mask_to_use(masks)
        outlined = read_mask(mask, self.meaning)
        if outlined.lesions and self.cohort.studies_of_mask[mask.path] > 1:
            raise DamagedFileError("it is listed for several studies. Give each its own")
        if len(masks) > 1:
            self.exclude(
                study, "only one of its masks is used", f"that on {mask.scans[0].sequence}"
            )
        by_path = {series.path: series for series in self.files[study.study_uid].series}
        try_every_scan = self.meaning.labels or outlined.may_enhance
        usable = [each for s in outlined.scans if (each := by_path.get(self.cohort.path_of(s)))]
        found = []
        for series in usable if try_every_scan else usable[:1]:
            is_enhancement = outlined.may_enhance and series.sequence == "t1w" and series.contrast
            labels = outlined.has_other_labels, bool(is_enhancement)
            found.append(MaskedScan(*self._scan(study, series), outlined.lesions, *labels))
        return found

    def _read(self, masks_of: Mapping[CohortStudy, Sequence[Mask]]) -> list[MaskedScan]:
        """Read the masks given by visit, and return each paired with the scan that shows it best.

        A mask that marks enhancement is shown on T1 after contrast. For other masks, sequences are
        ranked by lesion contrast times volume, summed over the patient's visits. An unusable mask
        is skipped, and recorded as an exclusion.
        """
        choices, conspicuity = [], Counter[str]()
        for study, masks in masks_of.items():
            try:
                choices.append(self._on_each_scan(study, masks))
            except DamagedFileError as error:
                self.exclude(study, "its mask cannot be used", str(error))
        for masked in (masked for own in choices if len(own) > 1 for masked in own):
            for lesion in filter(masked.shows, masked.lesions):
                strength = abs(masked.contrasts[lesion].difference)
                conspicuity[masked.series.kind] += round(1000 * strength * lesion.volume_ml)
        # A numbered label may be oedema instead. It marks enhancement if it is bright after
        # contrast.
        enhancing = [m for own in choices for m in own if m.is_enhancement and m.lesions]
        does_enhance = 2 * sum(masked.matches_mask for masked in enhancing) >= len(enhancing)

        def rank(masked: MaskedScan) -> tuple[bool, int]:
            return masked.is_enhancement and does_enhance, conspicuity[masked.series.kind]

        return [max(own, key=rank) for own in choices if own]

    def lesion_masks(self, studies: Sequence[CohortStudy]) -> list[MaskedScan]:
        """Read the lesion masks of the given visits, and return each paired with its scan.

        A mask that is unusable, or does not match its scan, is recorded as an exclusion instead.
        """
        masks_of = {study: self.cohort.visits[study.study_uid].masks for study in studies}
        if not any(self.cohort.visits[study.study_uid].change_masks for study in studies):
            for study in (study for study in studies if not masks_of[study]):
                self.exclude(study, NO_MASK)
        read = self._read({study: masks for study, masks in masks_of.items() if masks})
        read = [masked.with_fragments_apart() for masked in read]
        self.unmatched = [masked for masked in read if not masked.matches_mask]
        for masked in self.unmatched:
            self.exclude(masked.study, DOES_NOT_FIT)
        return [masked for masked in read if masked.matches_mask]

    def change_masks(self, studies: Sequence[CohortStudy]) -> list[MaskedScan]:
        """Read the change masks of the given visits, and return each paired with its scan.

        A change mask marks what changed since the previous visit. An unusable mask is recorded as
        an exclusion instead.
        """
        masks_of = {study: self.cohort.visits[study.study_uid].change_masks for study in studies}
        return self._read({study: masks for study, masks in masks_of.items() if masks})

    def scan_before(self, later: MaskedScan, studies: Sequence[CohortStudy]) -> MaskedScan | None:
        """Return the earlier scan with which `later`, a scan with a change mask, is compared.

        This is the scan of the same kind at the previous visit. If `studies` has no such scan,
        record an exclusion and return None.
        """
        visits = [
            uid for uid, v in self.cohort.visits.items() if v.patient == later.study.patient_uid
        ]
        uid = visits[visits.index(later.study.study_uid) - 1]
        for study in (study for study in studies if study.study_uid == uid):
            alike = (s for s in self.files[uid].series if s.kind == later.series.kind)
            if series := next(alike, None):
                return MaskedScan(*self._scan(study, series), [])
        self.exclude(later.study, "the study before has no scan like that of its change mask")
        return None
