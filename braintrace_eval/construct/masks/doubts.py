"""These reasons say, in exclusions.csv, why the masks and images do not determine an answer."""

TOO_FAINT = "its largest lesion is too small, or does not stand out from the tissue around it"
OTHER_LABELS = "its mask has none of the chosen values, but it has other labels"
UNMARKED = "its mask is empty, but the scan seems to show a lesion"
NOT_COVERED = "the scan does not cover a lesion of another study"
NO_COUNT = "the count of new or enlarging lesions turns on one whose change cannot be told"
NO_STACK = "evenly spaced slices cannot show every lesion that the answer depends on"
LOST_TRACK = "the response by size turns on a lesion that cannot be followed, or is not marked"
NO_TARGET = "the response by size has no plainly measurable lesion at baseline, or too many"
TOO_CLOSE = "the response by size is too close to a threshold, or turns on a non-target lesion"
NO_TOTAL = "the change in the lesions' total amount is too small to call, or the images differ"
NOT_ENHANCEMENT = (
    "no question asks for the response to treatment, because the mask is not known to mark only "
    "enhancing tumour. If it does, give its label, such as --mask-labels 1"
)

# These reasons are about one lesion, or one region of a change mask.
SPECK = "it is too small to count as a lesion"
FRAGMENT = "it is a fragment of a tumour nearby"
FAINT = "it does not stand out from the tissue around it"
FAINT_HERE = "it is not followed where it is too small, or does not stand out"
NOT_ABSENT = "it is not in one mask, but that scan shows a trace of it, or could miss it"
CROWDED = "another lesion lies too near it"
UNSETTLED = "its change in size is too small to call, or its masks and its pixels disagree"
NOT_CHOSEN = "it is not among the patient's largest lesions, or those that change most"
NOT_COMPARED = "its scan could not be compared with that of the previous visit"
NO_DIRECTION = "the pixels do not show plainly which way it changed"
TOO_NARROW = "its change is too narrow to be sure of in one slice"
MIXED = "signal changed in both directions within its box"


class CannotTellError(Exception):
    """The masks and images do not determine a finding. `reason` and `detail` say why."""

    def __init__(self, reason: str, detail: str = "") -> None:
        super().__init__(reason)
        self.reason, self.detail = reason, detail
