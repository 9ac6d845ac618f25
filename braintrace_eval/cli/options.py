"""Flags that several commands share. A flag's parameter has the name of its setting."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, TypeVar

from typer import Argument, Context, Option

if TYPE_CHECKING:
    from braintrace_eval.runs import Run
    from braintrace_eval.settings import Options, Settings

OptionsType = TypeVar("OptionsType", bound="Options")

Items = Annotated[
    str | None,
    Option(
        help="Item list: folder, parquet file or Hub id. Default: BRAINTRACE_ITEMS, "
        "else the pinned release."
    ),
]
Scans = Annotated[
    str | None,
    Option(
        help="MR-RATE-coreg (a folder or an hf:// URL), a BIDS folder, or a table of NIfTI files. "
        "Default: BRAINTRACE_SCANS.",
    ),
]
Masks = Annotated[
    Path | None, Option(help="The folder of a BIDS cohort's derivatives that has its lesion masks.")
]
Cache = Annotated[
    Path | None,
    Option(
        help="Images and verdicts. Default: BRAINTRACE_CACHE, else under the Hugging Face cache."
    ),
]
Protocol = Annotated[
    str | None,
    Option(
        help="corrected, or paper for the authors' images. "
        "Default: BRAINTRACE_PROTOCOL, else corrected."
    ),
]
Ablation = Annotated[
    str | None,
    Option(
        help="latest_only, t2_only or no_image; or a twin: reversed, mirrored, "
        "other_patient or unchanged."
    ),
]
Mode = Annotated[
    str | None,
    Option(help="single, as in the paper; conversation, a case as one chat; or viewer."),
]
Views = Annotated[int | None, Option(help="The most slices that the viewer shows. Default: 16.")]
ImageCap = Annotated[int | None, Option(help="Most images per instance. Default: 16.")]
Configs = Annotated[
    list[str] | None,
    Option("--config", help="broad, 3D or case; repeat it for several. Default: all."),
]
Sample = Annotated[int | None, Option(help="A seeded draw of this many items from each config.")]
Seed = Annotated[int, Option(help="Seed of the draw.")]
AllowMissing = Annotated[
    bool, Option("--allow-missing", help="Leave out items whose studies are absent or damaged.")
]
Workers = Annotated[int | None, Option(help="Threads that read volumes. Default: all cores.")]
Volumes = Annotated[
    bool, Option("--volumes", help="Also make the native volumes of the 3D and case configs.")
]
SystemPrompt = Annotated[Path | None, Option(help="A file with the model's system prompt.")]
ShowColumns = Annotated[
    list[str] | None,
    Option("--show-column", help="Another column of the item list to show the model."),
]

Judge = Annotated[
    str | None,
    Option(
        help="A model's name, paper, keywords or none. Default: BRAINTRACE_JUDGE, "
        "else the run folder's own, else for the released list gpt-5.4-mini-2026-03-17."
    ),
]
JudgeUrl = Annotated[
    str | None, Option(help="The judge's server. Default: BRAINTRACE_JUDGE_URL, else OpenAI.")
]
JudgeBackend = Annotated[
    str | None,
    Option(help="anthropic; or hf or vllm, for a judge in this process. Default: openai."),
]
JudgeArgs = Annotated[
    str | None, Option(help="Arguments of a judge in this process, as name=value,name=value.")
]
AcceptJudge = Annotated[
    bool,
    Option(
        "--accept-judge",
        help="Go on with a judge that fails its trial: labelled, and never ranked. "
        "Default: BRAINTRACE_ACCEPT_JUDGE.",
    ),
]
LocalOnly = Annotated[
    bool,
    Option(
        "--local-only",
        help="Refuse to send images or text to another machine. Default: BRAINTRACE_LOCAL_ONLY.",
    ),
]
JudgePrompt = Annotated[Path | None, Option(help="A file with the judge's prompt.")]
JudgeConcurrency = Annotated[int | None, Option(help="Judge requests in flight. Default: 8.")]
BaseUrl = Annotated[
    str | None,
    Option(help="The model's OpenAI-compatible server, such as http://localhost:8000/v1."),
]
Concurrency = Annotated[int | None, Option(help="Model requests in flight. Default: 8.")]
Retries = Annotated[int | None, Option(help="Retries of a failed request. Default: 4.")]
Timeout = Annotated[float | None, Option(help="Seconds to wait for a reply. Default: 600.")]
Price = Annotated[
    float | None,
    Option(help="Dollars per million tokens, without --batch. Default: the listed price."),
]
MaxCost = Annotated[
    float | None, Option(help="Stop before the run folder's total cost passes this many dollars.")
]
SettlePending = Annotated[
    bool,
    Option(
        "--settle-pending", help="Count instances that stay pending as wrong. The run records it."
    ),
]
Metadata = Annotated[
    Path | None, Option(help="MR-RATE's metadata files, for vendor, field strength, age and sex.")
]

RunName = Annotated[
    str | None, Option(help="What the run is called in tables and pages. Default: its model.")
]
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
    return kind.resolve(**kind.separate(given(context))[0])


def setting_flags(context: Context) -> dict[str, Any]:
    from braintrace_eval.settings import Settings

    return Settings.separate(given(context))[0]


def settings_of(context: Context) -> "Settings":
    from braintrace_eval.settings import Settings

    return options_of(context, Settings)


def load_run(path: Path) -> "Run":
    from braintrace_eval.runs import RunFolder

    return RunFolder(path).load()
