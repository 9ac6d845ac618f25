"""This module defines one instance's evidence, from its plan to the input that a model receives."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import islice, product
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from pydantic import BaseModel, ConfigDict
from xxhash import xxh3_128_hexdigest

from braintrace_eval.config.choices import AblationName, ProtocolName
from braintrace_eval.evidence.cached_images import drawn_alike, open_png, pixel_hash
from braintrace_eval.evidence.labels import ImageLabel, without_legend
from braintrace_eval.evidence.viewer.tool import Viewable
from braintrace_eval.evidence.views import AbsentSeries, View, VolumePart
from braintrace_eval.sources.source import Series
from braintrace_eval.storage.files import digest

Unknown = Literal["unknown"]

_MAX_FORMER_FINGERPRINTS = 256


class Condition(BaseModel):
    """A condition holds the item list and the settings that determined a model's input."""

    model_config = ConfigDict(frozen=True)

    items_sha256: str
    protocol: ProtocolName | Unknown = "unknown"
    ablation: AblationName | Unknown | None = "unknown"
    image_cap: int | Unknown = "unknown"
    system_prompt_sha256: str = "unknown"
    show_columns: tuple[str, ...] = ()
    inline_labels: bool = False  # each image directly follows its label
    deep_stacks: bool = False  # an image cap above the default gave the stacks more slices


class Exchange(NamedTuple):
    """An exchange is an earlier message to the model, with the model's reply.

    The reply is either text or a list of calls of the viewer.
    """

    prompt: str
    images: list[Image.Image]
    reply: str | list[dict[str, Any]]


@dataclass(frozen=True)
class ModelInput:
    """A model input holds everything that a model receives in one request.

    `prompt` and `images` are the latest message. `options` are the answer options, in the order of
    their letters, and are empty for an open-ended question. `image_labels` says what each image
    shows. It is empty if the protocol labels no image. `volume`, if it was requested, has the shape
    `(sequence, study, 128, 128, 64)`.

    In a conversation, or with the viewer, `history` holds the earlier messages. While `can_view` is
    true, the model may reply with calls of the viewer.
    """

    system_prompt: str
    prompt: str
    images: list[Image.Image]
    volume: NDArray[np.float16] | None = None
    options: list[str] = field(default_factory=list)
    image_labels: list[ImageLabel] = field(default_factory=list)
    history: tuple[Exchange, ...] = ()
    can_view: bool = False

    @property
    def prompt_without_labels(self) -> str:
        """Return the prompt without its legend, for a model that gets a label before each image."""
        return without_legend(self.prompt, self.image_labels)


class Plan(NamedTuple):
    """A plan lists the images and the volume that one instance shows, before they are drawn."""

    views: list[View]
    absent: tuple[AbsentSeries, ...] = ()
    volume: Sequence[Sequence[VolumePart | None]] = ()  # by sequence and study
    no_evidence: bool = False
    earlier: Sequence[View] = ()  # the views that a conversation has already sent
    viewable: Viewable | None = None  # in place of views, if the model is to choose them

    @property
    def files(self) -> list[tuple[str, Series]]:
        """Return the study id and MRI series of each of this plan's views and volume parts.

        A series may occur several times. The scans that the viewer offers are not included.
        """
        drawn = [(view.study_uid, view.series) for view in self.views]
        return drawn + [(p.study_uid, p.series) for row in self.volume for p in row if p]


class Presentation(NamedTuple):
    """A presentation holds an instance's prompts, and the cache paths of its images and volume."""

    system_prompt: str
    prompt: str
    plan: Plan
    images: list[str]
    volume: str | None = None
    options: tuple[str, ...] = ()
    image_labels: tuple[ImageLabel, ...] = ()  # as the prompt's legend lists them
    is_inline: bool = False  # each label is sent before its image, instead of in the legend

    @property
    def labels(self) -> tuple[str, ...]:
        """Return the texts that are sent before this instance's images, if any."""
        return tuple(map(str, self.image_labels)) if self.is_inline else ()

    @property
    def prompt_without_labels(self) -> str:
        """Return the text that is sent after this instance's images."""
        return without_legend(self.prompt, self.labels)

    @property
    def label_columns(self) -> dict[str, Any]:
        """Return a dataset row's columns for labelled images. An absent label is an empty text."""
        return {
            "image_labels": list(self.labels) or [""] * len(self.images),
            "prompt_without_labels": self.prompt_without_labels,
        }

    @property
    def image_names(self) -> list[str]:
        return [view.name for view in self.plan.views]

    @property
    def _viewable_files(self) -> list[str]:
        """Return the fingerprints of the scans that the viewer offers for this instance, if any.

        They replace image hashes, because the slices that the model will choose are unknown.
        """
        viewable = self.plan.viewable
        return [series.fingerprint for _, series in viewable.files] if viewable else []

    def _fingerprint(self, images: list[str]) -> str:
        files = images + self._viewable_files
        volume = [[part and part.name for part in row] for row in self.plan.volume]
        return digest(self.system_prompt, self.prompt, files, volume, self.plan.no_evidence)[:32]

    @property
    def fingerprint(self) -> str:
        """Return a hash of this instance's prompts, its views and their source files.

        It needs no rendering, but it changes if the source files are unzipped.
        """
        return self._fingerprint([os.path.basename(path) for path in self.images])

    def content_hash(self) -> str:
        """Return a hash of this instance's prompts, image pixels and volume.

        The caller ensures that the images are already drawn.
        """
        volume = self.volume and xxh3_128_hexdigest(Path(self.volume).read_bytes())
        pixels = [*map(pixel_hash, self.images), *self._viewable_files]
        return digest(self.system_prompt, self.prompt, pixels, volume)[:32]

    def former_fingerprints(self) -> Iterator[str]:
        """Yield up to 256 fingerprints that this input may have had before its source files moved.

        A fingerprint depends on the source files. The cache shows which other files once gave the
        same pixels, and the fingerprints combine those files and the present files.
        """
        formers: dict[str, list[str]] = {}  # by each source file's present fingerprint
        names = [os.path.basename(path).partition(".") for path in self.images]
        for path, (source, _, _) in zip(self.images, names, strict=True):
            alike = [name.partition(".")[0] for name in drawn_alike(path)]
            formers[source] = [each for each in formers.get(source, alike) if each in alike]
        choices = product(*([*former, source] for source, former in formers.items()))
        for choice in islice(choices, _MAX_FORMER_FINGERPRINTS):
            renamed = dict(zip(formers, choice, strict=True))
            yield self._fingerprint([f"{renamed[source]}.{cut}" for source, _, cut in names])

    def load(self) -> ModelInput:
        """Load this instance's cached images and volume, and return the whole model input."""
        volume = np.load(self.volume) if self.volume else None
        images, options = list(map(open_png, self.images)), list(self.options)
        return ModelInput(
            self.system_prompt, self.prompt, images, volume, options, list(self.image_labels)
        )
