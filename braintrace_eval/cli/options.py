"""Arguments that several commands share, and reading the values of flags."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, TypeVar

from typer import Argument, Context, Option

from braintrace_eval.config.settings import Options, Settings

if TYPE_CHECKING:
    from braintrace_eval.runs import Run

OptionsType = TypeVar("OptionsType", bound=Options)

Seed = Annotated[int, Option(help="Seed of the draw.")]
Masks = Annotated[
    Path | None, Option(help="The folder of a BIDS cohort's derivatives that has its lesion masks.")
]
MaskLabels = Annotated[
    str | None,
    Option(metavar="1,4", help="The labels that are lesion: numbers, or names from a dseg.tsv."),
]
MaskThreshold = Annotated[
    float | None, Option(metavar="X", help="The lowest value of a probability map that is lesion.")
]
Scheduler = Annotated[str | None, Option(metavar="ADDRESS", help="Work on this Dask cluster.")]
Shareable = Annotated[
    bool,
    Option("--shareable", help="Leave out pixels, all that comes from reports, and local paths."),
]
RunPath = Annotated[Path, Argument(metavar="RUN", help="A run folder.")]
RunPaths = Annotated[list[Path], Argument(metavar="RUN...", help="Run folders.")]
JsonOut = Annotated[Path | None, Option("--out", help="Also write the result to this JSON file.")]


def given(context: Context, *, without: tuple[str, ...] = ()) -> dict[str, Any]:
    return {
        name: value
        for name, value in context.params.items()
        if value not in (None, (), []) and name not in without
    }


def options_of(context: Context, kind: type[OptionsType]) -> OptionsType:
    return kind.resolve(**kind.own(given(context)))


def setting_flags(context: Context) -> dict[str, Any]:
    return Settings.own(given(context))


def settings_of(context: Context) -> Settings:
    return options_of(context, Settings)


def load_run(path: Path) -> "Run":
    from braintrace_eval import runs

    return runs.load_run(path)
