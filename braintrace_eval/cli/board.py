"""Commands for the leaderboard: submit, verify, leaderboard."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Context, Option

from braintrace_eval.cli import options as flag
from braintrace_eval.cli.flags import JUDGE_SERVER, JUDGING, PATIENCE, takes

ItemLists = Annotated[
    list[str] | None,
    Option(
        "--items",
        help="An item list that submissions use; repeat it for several. Default: "
        "BRAINTRACE_ITEMS, else the pinned release.",
    ),
]


def _item_sources(given: list[str] | None) -> list[str | None]:
    from braintrace_eval.config.settings import Settings

    return [*given] if given else [Settings.resolve().items]


@takes("local_only")
def submit(
    context: Context,
    run: flag.RunPath,
    name: Annotated[str, Option(help="The model's name on the board.")],
    out: Annotated[Path, Option(help="The submission's own new folder.")],
    organisation: Annotated[str | None, Option(help="Who made the model.")] = None,
    revision: Annotated[str | None, Option(help="Its checkpoint or dated version.")] = None,
    access: Annotated[str | None, Option(help="open or api.")] = None,
    input: Annotated[str | None, Option(help="images or native-volume.")] = None,
    trained_on_mr_rate: Annotated[
        str | None, Option(help="yes or no. Most studies are in its training split.")
    ] = None,
    to: Annotated[
        str | None,
        Option(metavar="REPO", help="Open a pull request on this Hub dataset repository."),
    ] = None,
) -> None:
    """Make a submission folder from a complete run."""
    from braintrace_eval.cli.printing import say
    from braintrace_eval.core.errors import InputError
    from braintrace_eval.leaderboard import submit as submitting
    from braintrace_eval.leaderboard.format import EVAL_RESULTS, ModelDetails, slug
    from braintrace_eval.leaderboard.hub import open_pull_request
    from braintrace_eval.runs import RunFolder

    if to and flag.settings_of(context).local_only:
        raise InputError("--to sends the answers to the Hub, which --local-only refuses.")
    details = flag.options_of(context, ModelDetails)
    loaded = RunFolder(run).load()
    manifest = submitting.submit(loaded, details, out)
    say(f"Wrote {out}. Its {EVAL_RESULTS} is for the model's own Hub repository.")
    if silent := [field for field, value in details if value == "undisclosed"]:
        flags = ", ".join(f"--{field.replace('_', '-')}" for field in silent)
        say(f'You gave no {flags}, so the board will say "undisclosed" there.')
    if to:
        say(f"Opened {open_pull_request(out, to, slug(manifest))}")


@takes(*JUDGE_SERVER)
def verify(
    context: Context,
    folder: Annotated[Path, Argument(metavar="DIR", help="A submission, or a folder of them.")],
    item_lists: ItemLists = None,
    rejudge: Annotated[
        int | None, Option(min=1, metavar="N", help="Judge this many answers again.")
    ] = None,
    seed: Annotated[int | None, Option(help="Seed of that draw. Default: a random one.")] = None,
    judge: Annotated[
        str | None, Option(help="The judge to ask. Default: the submission's.")
    ] = None,
) -> None:
    """Recompute submissions from their answers. Needs only the item list."""
    import secrets

    from braintrace_eval.cli.printing import say, show_agreement, show_run
    from braintrace_eval.config.settings import Settings
    from braintrace_eval.leaderboard import verify as verifying

    for each in verifying.verify_each(folder, _item_sources(item_lists)):
        show_run(each.run)
        older = (
            f", and rescored: scorer version {each.manifest.scorer_version} made it"
            if each.rescored
            else ""
        )
        say(f"Verified {each.run.path}{older}.")
        if rejudge:
            settings = Settings.resolve(
                **{"judge": each.run.info.judge} | flag.setting_flags(context)
            )
            draw = secrets.randbelow(2**31) if seed is None else seed
            result = verifying.rejudge(each, rejudge, draw, settings)
            show_agreement(f"Submitted verdicts against {settings.judge} now (seed {draw})", result)


@takes(*JUDGING, *PATIENCE)
def leaderboard(
    context: Context,
    folder: Annotated[Path, Argument(metavar="DIR", help="A folder of submissions.")],
    out: Annotated[Path, Option(metavar="SITE", help="The site's folder.")],
    item_lists: ItemLists = None,
    skip_rejected: Annotated[
        bool,
        Option(
            "--skip-rejected", help="Build the rest, and list each rejected one with its cause."
        ),
    ] = False,
    repository: Annotated[
        str | None, Option(metavar="URL", help="Where the site sends those who want to submit.")
    ] = None,
    judge: Annotated[
        str | None,
        Option(help="The judge of record, which grades every submission. Default: their own."),
    ] = None,
    verdicts: Annotated[
        Path | None, Option(help="The folder of its verdicts. Default: DIR-verdicts, beside DIR.")
    ] = None,
    max_cost: Annotated[
        float | None, Option(help="Stop asking before this build's cost passes this many dollars.")
    ] = None,
    cache: Annotated[
        Path | None, Option(help="Where finished work is kept between builds. Default: as for run.")
    ] = None,
) -> None:
    """Verify a folder of submissions, and build the static site."""
    from braintrace_eval.cli.printing import say
    from braintrace_eval.core.errors import count
    from braintrace_eval.leaderboard.building import build_board, require_judged
    from braintrace_eval.leaderboard.site import INDEX, probe_warnings
    from braintrace_eval.leaderboard.verify import rejection
    from braintrace_eval.workflows.leaderboard import judge_of_record

    settings = flag.settings_of(context)
    of_record = judge_of_record(folder, settings, flag.given(context))
    sources = _item_sources(item_lists)
    built = build_board(
        folder,
        out,
        sources,
        settings.cache,
        of_record,
        skip_rejected=skip_rejected,
        repository=repository,
    )
    for path, cause in built.rejected.items():
        say(rejection(path, cause), error=True)
    say(f"Verified {count(len(built.listed), 'submission')}, and wrote {out / INDEX}")
    if of_record:
        say(f"Judge {of_record.name}: {of_record.describe()}.")
        say(f"Its verdicts are in {of_record.store.folder}: keep them with the board.")
        for probes in of_record.probes.values():
            for warning in probe_warnings(probes):
                say(warning, error=True)
        require_judged(built, of_record)
