"""The flags that give settings: one table, by section of the help. A flag has its setting's name.

A command names those that it `takes`, and reads their values from its context.
"""

import inspect
from collections.abc import Callable
from functools import wraps
from pathlib import Path
from typing import Annotated, Any, NamedTuple, get_args

from typer import Option
from typer.core import TyperCommand

from braintrace_eval.choices import DEFAULT_JUDGE, IN_ENVIRONMENT, AblationName

Command = Callable[..., None]


class Flag(NamedTuple):
    kind: Any
    help: str
    spelling: str | None = None  # if it is not the setting's name
    metavar: str | None = None


SECTIONS = {
    "Data": {
        "items": Flag(str, "Item list: folder, parquet file or Hub id. Default: the release."),
        "scans": Flag(str, "MR-RATE-coreg (folder or hf:// URL), a BIDS folder, or a table."),
        "cache": Flag(Path, "Images and verdicts. Default: under the Hugging Face cache."),
        "workers": Flag(int, "Threads that read volumes. Default: all cores."),
    },
    "Which items": {
        "config": Flag(
            list[str], "The track: broad, 3D or case. Repeat it for several. Default: all."
        ),
        "sample": Flag(int, "A seeded draw of this many items from each track."),
        "seed": Flag(int, "Seed of the draw. Default: 0."),
        "allow_missing": Flag(bool, "Leave out items whose studies are absent or damaged."),
    },
    "What the model is shown": {
        "protocol": Flag(str, "corrected, or paper for the authors' images. Default: corrected."),
        "ablation": Flag(str, f"Change the input: {', '.join(get_args(AblationName))}."),
        "image_cap": Flag(int, "Most images per instance. Default: 16."),
        "mode": Flag(str, "single, as in the paper; conversation, a case as one chat; or viewer."),
        "views": Flag(int, "The most slices that the viewer shows. Default: 16."),
        "volumes": Flag(bool, "Also make the native volumes of the 3D and case tracks."),
        "system_prompt": Flag(Path, "A file with the model's system prompt."),
        "show_columns": Flag(list[str], "Another column of the item list.", "--show-column"),
    },
    "Model": {
        "model": Flag(str, "The model's name on its server, or its checkpoint."),
        "base_url": Flag(str, "The model's server, such as http://localhost:8000/v1."),
        "backend": Flag(str, "anthropic, or an lm-eval backend such as hf-multimodal or vllm-vlm."),
        "model_args": Flag(str, "An lm-eval backend's arguments, as name=value,name=value."),
        "max_tokens": Flag(int, "The longest reply, reasoning included. Default: 2048."),
        "temperature": Flag(float, "Default: 0."),
        "reasoning_effort": Flag(str, "For reasoning models, such as low, medium or high."),
        "repeats": Flag(int, "Run it so many times, each with its own seed, and pool the results."),
        "request": Flag(str, "More fields for each request, such as top_p.", metavar="JSON"),
    },
    "Judge": {
        "judge": Flag(
            str,
            "A model's name, paper, keywords or none. Default: the run folder's own, else for "
            f"the released list {DEFAULT_JUDGE}.",
        ),
        "judge_url": Flag(str, "The judge's server. Default: OpenAI."),
        "judge_backend": Flag(str, "anthropic; or hf or vllm, in this process. Default: openai."),
        "judge_args": Flag(str, "Arguments of a judge in this process, as name=value,name=value."),
        "judge_prompt": Flag(Path, "A file with the judge's prompt."),
        "accept_judge": Flag(bool, "Go on with a judge that fails its trial. It is never ranked."),
    },
    "Cost": {
        "max_cost": Flag(
            float, "Send nothing that could take the folder's cost past so many dollars."
        ),
        "batch": Flag(bool, "Use the provider's batch API: half the price, within a day."),
        "no_wait": Flag(bool, "With --batch: submit or collect, and exit 3 if jobs remain."),
        "price_in": Flag(float, "Dollars per million input tokens. Default: the listed price."),
        "price_out": Flag(float, "Dollars per million output tokens."),
        "image_tokens": Flag(int, "Tokens that an image takes. Default: its model family's."),
        "judge_price_in": Flag(float, "Dollars per million of the judge's input tokens."),
        "judge_price_out": Flag(float, "Dollars per million of its output tokens."),
    },
    "Requests": {
        "concurrency": Flag(int, "Model requests in flight. Default: 8."),
        "judge_concurrency": Flag(int, "Judge requests in flight. Default: 8."),
        "retries": Flag(int, "Retries after a rate limit, time-out or outage. Default: 4."),
        "timeout": Flag(float, "Seconds to wait for a reply. Default: 600."),
        "retry_rejected": Flag(bool, "Ask again where a content filter refused."),
        "local_only": Flag(bool, "Refuse to send images or text to another machine."),
    },
    "Results": {
        "name": Flag(str, "What the run is called in tables and pages. Default: its model."),
        "settle_pending": Flag(bool, "Count what stays pending as wrong. The run records it."),
        "metadata": Flag(Path, "MR-RATE's metadata, for vendor, field strength, age and sex."),
    },
}
FLAGS = {name: flag for flags in SECTIONS.values() for name, flag in flags.items()}

PLACES = ("items", "scans", "cache")
SCOPE = ("config", "sample", "seed")
IMAGES = ("protocol", "ablation", "image_cap")
PROMPT = ("system_prompt", "show_columns")
JUDGE_SERVER = ("judge_url", "judge_backend", "judge_args", "judge_prompt", "local_only")
JUDGING = (*JUDGE_SERVER, "judge_concurrency", "accept_judge", "judge_price_in", "judge_price_out")
PATIENCE = ("retries", "timeout")


def _parameter(name: str, section: str | None) -> inspect.Parameter:
    flag = FLAGS[name]
    variable = f" Or set BRAINTRACE_{name.upper()}." if name in IN_ENVIRONMENT else ""
    option = Option(
        flag.spelling or f"--{name.replace('_', '-')}",
        help=flag.help + variable,
        metavar=flag.metavar,
        rich_help_panel=section,
    )
    kind, default = (bool, False) if flag.kind is bool else (flag.kind | None, None)
    annotation = Annotated[kind, option]  # type: ignore[valid-type]
    return inspect.Parameter(
        name, inspect.Parameter.KEYWORD_ONLY, default=default, annotation=annotation
    )


def takes(*names: str, on_top: tuple[str, ...] = ()) -> Callable[[Command], Command]:
    """Adds these flags to a command. Those `on_top` are listed with its own, in no section."""
    added = [_parameter(name, None) for name in on_top]
    for section, flags in SECTIONS.items():
        added += [_parameter(n, section) for n in flags if n in names and n not in on_top]

    def with_flags(command: Command) -> Command:
        signature = inspect.signature(command)

        @wraps(command)
        def call(**given: Any) -> None:
            command(**{name: given[name] for name in signature.parameters})

        parameters = [*signature.parameters.values(), *added]
        call.__signature__ = signature.replace(parameters=parameters)  # type: ignore[attr-defined]
        return call

    return with_flags


class SectionedCommand(TyperCommand):
    """Its help lists flags by section. Typer does that only in boxes, which are twice as long."""

    def format_options(self, ctx: Any, formatter: Any) -> None:
        sections: dict[str, list[Any]] = {title: [] for title in ("Options", *SECTIONS)}
        for parameter in self.get_params(ctx):
            title = getattr(parameter, "rich_help_panel", None) or "Options"
            sections[title].append(parameter.get_help_record(ctx))
        for title, rows in sections.items():
            if rows:
                with formatter.section(title):
                    formatter.write_dl(rows)
