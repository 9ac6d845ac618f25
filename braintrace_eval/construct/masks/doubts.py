"""These reasons say, in exclusions.csv, why the masks and images do not determine an answer."""

TOO_FAINT = "its largest lesion is under 3 mm, or does not stand out from the tissue around it"
OTHER_LABELS = "its mask has none of the chosen values, but it has other labels"
UNMARKED = "its mask is empty, but the scan seems to show a lesion"
FAINT_HERE = "a lesion is not followed where it is under 3 mm, or does not stand out"
NOT_ABSENT = "a lesion is not in the mask, but the scan shows a trace of it, or could miss it"
NOT_COVERED = "the scan does not cover a lesion of another study"
CROWDED = "a lesion is not followed where another lies too near it"
UNSETTLED = "a lesion's change in size is too small to call, or its masks and its pixels disagree"
NO_COUNT = "the count of new or enlarging lesions turns on one whose change cannot be told"
NO_DIRECTION = "the pixels do not show plainly which way a region of the change mask changed"
LOST_TRACK = "the response by size turns on a lesion that cannot be followed, or is not marked"
NO_TARGET = "the response by size has no plainly measurable lesion at baseline, or too many"
TOO_CLOSE = "the response by size is too close to a threshold, or turns on a non-target lesion"


class CannotTellError(Exception):
    """The masks and images do not determine a finding. `reason` and `detail` say why."""

    def __init__(self, reason: str, detail: str = "") -> None:
        super().__init__(reason)
        self.reason, self.detail = reason, detail
