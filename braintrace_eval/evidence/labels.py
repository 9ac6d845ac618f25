"""This module defines an image's label, as text for a model and as fields for a program."""

from collections.abc import Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class ImageLabel:
    """A label says what one image shows. `str(label)` is the text that a model is sent.

    Attributes:
        text: The whole label, such as `"image 3: TP1, day 203, FLAIR, axial"`.
        timepoint: The visit's name, such as `"TP1"`.
        day: The visit's day, or None if it is unknown.
        sequence: The sequence as the text names it, such as `"FLAIR"` or `"T1-weighted after
            contrast"`. It is None if the question asks for the sequence.
        plane: The plane, such as `"axial"`. It is None if the question asks for the plane.
        position: The image's number in its stack, from 0. A stack holds a message's images of one
            visit, sequence and plane, in the order in which they are sent.
    """

    text: str
    timepoint: str
    day: float | None
    sequence: str | None
    plane: str | None
    position: int

    def __str__(self) -> str:
        return self.text


def without_legend(prompt: str, labels: Sequence[object]) -> str:
    """Return a prompt without the lines that list `labels`, which then go before their images."""
    return prompt.replace("".join(f"{label}\n" for label in labels), "", 1)
