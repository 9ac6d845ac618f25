"""This module declares the arguments that several commands share, and reads their values."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, TypeVar

from typer import Argument, Context, Option

from braintrace_eval.config.settings import Options, Settings

if TYPE_CHECKING:
    from braintrace_eval.runs import Run

OptionsType = TypeVar("OptionsType", bound=Options)

Seed = Annotated[int, Option(help="Seed the random sample with this number.")]
Masks = Annotated[
    Path | None,
    Option(
        help="Read a BIDS cohort's lesion masks from this folder of derivatives. Default: none."
    ),
]
MaskLabels = Annotated[
    str | None,
    Option(
        metavar="1,4",
        help="Treat these mask labels as lesion. Give numbers, or names from a dseg.tsv file. "
        "Default: none, which suits a mask with one value or with numbered lesions.",
    ),
]
MaskThreshold = Annotated[
    float | None,
    Option(
        metavar="X",
        help="Treat values of X or more in a probability map as lesion. Default: none, so a "
        "probability map is not used.",
    ),
]
Scheduler = Annotated[
    str | None,
    Option(
        metavar="ADDRESS",
        help="Do the work on the Dask cluster whose scheduler has this address. Default: this "
        "machine.",
    ),
]
Shareable = Annotated[
    bool,
    Option(
        "--shareable",
        help="Omit images, all text from radiology reports and local paths, so that the "
        "output can be shared.",
    ),
]
RunPath = Annotated[Path, Argument(metavar="RUN", help="Read this run folder.")]
RunPaths = Annotated[list[Path], Argument(metavar="RUN", help="Read these run folders.")]
JsonOut = Annotated[
    Path | None, Option("--out", help="Also write the result to this JSON file. Default: no file.")
]


def given(context: Context, *, without: tuple[str, ...] = ()) -> dict[str, Any]:
    """Return a command's arguments from its Typer context, by name.

    An argument is omitted if it is None, an empty list or tuple, or named in `without`.
    """
    return {
        name: value
        for name, value in context.params.items()
        if value not in (None, (), []) and name not in without
    }


def options_of(context: Context, options_class: type[OptionsType]) -> OptionsType:
    """Build an instance of an options class from the matching flags in a command's context."""
    return options_class.resolve(**options_class.own(given(context)))


def setting_flags(context: Context) -> dict[str, Any]:
    """Return, from a command's context, the values of the flags that are fields of `Settings`.

    Flags with no value are omitted, and the defaults of `Settings` are not filled in.
    """
    return Settings.own(given(context))


def settings_of(context: Context) -> Settings:
    return options_of(context, Settings)


def load_run(path: Path) -> "Run":
    from braintrace_eval import runs

    return runs.load_run(path)
