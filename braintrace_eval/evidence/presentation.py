"""One instance's evidence, from the plan to what a model receives."""

import io
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from pydantic import BaseModel, ConfigDict

from braintrace_eval.errors import IncompleteError
from braintrace_eval.evidence.views import AbsentSeries, View
from braintrace_eval.files import digest
from braintrace_eval.imaging.png import PNG_END
from braintrace_eval.settings import AblationName, ProtocolName
from braintrace_eval.sources.source import Series

Unknown = Literal["unknown"]


class Condition(BaseModel):
    """What decided a model's input."""

    model_config = ConfigDict(frozen=True)

    items_sha256: str
    protocol: ProtocolName | Unknown = "unknown"
    ablation: AblationName | Unknown | None = "unknown"
    image_cap: int | Unknown = "unknown"
    system_prompt_sha256: str = "unknown"
    show_columns: tuple[str, ...] = ()


@dataclass(frozen=True)
class ModelInput:
    """All that a model gets. `volume` is `(sequence, study, 128, 128, 64)`, when asked for."""

    system_prompt: str
    prompt: str
    images: list[Image.Image]
    volume: NDArray[np.float16] | None = None


class Plan(NamedTuple):
    views: list[View]
    absent: tuple[AbsentSeries, ...]
    volume: list[list[tuple[str, Series] | None]]  # by sequence and study; study id and series
    no_evidence: bool

    @property
    def files(self) -> list[tuple[str, Series]]:
        """Every file that it reads, with its study."""
        drawn = [(view.timepoint.study_uid, view.series) for view in self.views]
        return drawn + [part for row in self.volume for part in row if part]


def read_png(path: str) -> bytes:
    content = b""
    with suppress(FileNotFoundError), open(path, "rb", buffering=0) as file:
        content = file.read()
    if not content.endswith(PNG_END):
        # Images are renamed into place but not synced, so a power cut can leave many empty.
        Path(path).unlink(missing_ok=True)
        for other in Path(path).parents[1].glob("*/*.png"):
            with suppress(FileNotFoundError):
                if not other.stat().st_size:
                    other.unlink()
        raise IncompleteError(f"The cached image {path} is gone or cut short. Run this again.")
    return content


def open_png(path: str) -> Image.Image:
    """Decoded at once, so that it holds no file handle and carries no file name."""
    image = Image.open(io.BytesIO(read_png(path)))
    image.load()
    return image


class Presentation(NamedTuple):
    """Prompts, and the cache files that hold the pixels."""

    system_prompt: str
    prompt: str
    plan: Plan
    images: list[str]
    volume: str | None = None

    @property
    def image_names(self) -> list[str]:
        return [view.name for view in self.plan.views]

    @property
    def fingerprint(self) -> str:
        """Changes when a prompt, an image or the volume does, wherever the cache lies."""
        files = [Path(path).name for path in self.images]
        volume = [[part and part[1].fingerprint for part in row] for row in self.plan.volume]
        return digest(self.system_prompt, self.prompt, files, volume, self.plan.no_evidence)[:32]

    def load(self) -> ModelInput:
        volume = np.load(self.volume) if self.volume else None
        return ModelInput(self.system_prompt, self.prompt, list(map(open_png, self.images)), volume)
