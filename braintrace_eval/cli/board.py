"""These commands are for the leaderboard: submit, verify and leaderboard."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Context, Option

from braintrace_eval.cli import options as flag
from braintrace_eval.cli.flags import JUDGE_SERVER, JUDGING, RETRYING, takes

ItemLists = Annotated[
    list[str] | None,
    Option(
        "--items",
        help="Check the submissions against this item list. Repeat the flag for several "
        "lists. Default: BRAINTRACE_ITEMS, or else the released list. A submission on open-ms "
        "also has its own copy of that list.",
    ),
]


def _item_sources(given: list[str] | None, context: Context) -> list[str | None]:
    """Return the addresses of the item lists that --items names, building open-ms if it is one."""
    from braintrace_eval.construct.item_lists import open_items
    from braintrace_eval.items.open_ms import is_named_by

    settings = flag.settings_of(context)
    sources: list[str | None] = [*given] if given else [settings.items]
    return [
        str(open_items(settings.replace(items=each)).path) if is_named_by(each) else each
        for each in sources
    ]


@takes("local_only")
def submit(
    context: Context,
    run: flag.RunPath,
    name: Annotated[str, Option(help="Show the model under this name on the leaderboard.")],
    out: Annotated[Path, Option(help="Write the submission to this new folder.")],
    organisation: Annotated[
        str | None, Option(help="Name the organisation that made the model. Default: none.")
    ] = None,
    revision: Annotated[
        str | None, Option(help="Name the model's checkpoint or dated version. Default: none.")
    ] = None,
    access: Annotated[
        str | None,
        Option(
            help="Say how the model is available: open (open weights) or api. Default: undisclosed."
        ),
    ] = None,
    input: Annotated[
        str | None,
        Option(help="Say what the model was given: images or native-volume. Default: undisclosed."),
    ] = None,
    trained_on_mr_rate: Annotated[
        str | None,
        Option(
            help="Say whether the model was trained on MR-RATE: yes or no. Most of the "
            "benchmark's MRI studies are in MR-RATE's training split. Default: undisclosed."
        ),
    ] = None,
    to: Annotated[
        str | None,
        Option(
            metavar="REPO",
            help="Open a pull request with the submission on this Hugging Face dataset "
            "repository. Default: upload nothing.",
        ),
    ] = None,
) -> None:
    """Make a leaderboard submission from a complete run."""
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
    if undisclosed := [field for field, value in details if value == "undisclosed"]:
        flags = ", ".join(f"--{field.replace('_', '-')}" for field in undisclosed)
        say(f'You gave no {flags}, so the board will say "undisclosed" there.')
    if to:
        say(f"Opened {open_pull_request(out, to, slug(manifest))}")


@takes("scans", "cache", *JUDGE_SERVER)
def verify(
    context: Context,
    folder: Annotated[
        Path,
        Argument(metavar="DIR", help="Verify this submission, or every submission in this folder."),
    ],
    item_lists: ItemLists = None,
    rejudge: Annotated[
        int | None,
        Option(
            min=1,
            metavar="N",
            help="Also ask the judge again about a random sample of N answers. Default: ask no "
            "judge.",
        ),
    ] = None,
    seed: Annotated[
        int | None,
        Option(help="Seed the sample for --rejudge with this number. Default: a random seed."),
    ] = None,
    judge: Annotated[
        str | None, Option(help="Use this judge for --rejudge. Default: the submission's judge.")
    ] = None,
) -> None:
    """Check submissions by recomputing their scores.

    The scores are recomputed from the submitted answers. This needs the item list, but no scans.
    """
    import secrets

    from braintrace_eval.cli.printing import say, show_agreement, show_run
    from braintrace_eval.config.settings import Settings
    from braintrace_eval.leaderboard import verify as verifying

    for each in verifying.verify_each(folder, _item_sources(item_lists, context)):
        show_run(each.run)
        rescored_note = (
            f", and rescored: scorer version {each.manifest.scorer_version} made it"
            if each.rescored
            else ""
        )
        say(f"Verified {each.run.path}{rescored_note}.")
        if rejudge:
            settings = Settings.resolve(
                **{"judge": each.run.info.judge} | flag.setting_flags(context)
            )
            sample_seed = secrets.randbelow(2**31) if seed is None else seed
            result = verifying.rejudge(each, rejudge, sample_seed, settings)
            show_agreement(
                f"Submitted verdicts against {settings.judge} now (seed {sample_seed})", result
            )


@takes("scans", *JUDGING, *RETRYING)
def leaderboard(
    context: Context,
    folder: Annotated[Path, Argument(metavar="DIR", help="Read the submissions in this folder.")],
    out: Annotated[Path, Option(metavar="SITE", help="Write the site to this folder.")],
    item_lists: ItemLists = None,
    skip_rejected: Annotated[
        bool,
        Option(
            "--skip-rejected",
            help="Build the site even if some submissions fail verification, and list each of "
            "those with the reason.",
        ),
    ] = False,
    repository: Annotated[
        str | None,
        Option(
            metavar="URL",
            help="Link to this URL as the place to send submissions. Default: no link.",
        ),
    ] = None,
    judge: Annotated[
        str | None,
        Option(
            help="Grade every submission with this judge, the judge of record. Default: use the "
            "verdicts that were submitted."
        ),
    ] = None,
    verdicts: Annotated[
        Path | None,
        Option(
            help="Keep the verdicts of the judge of record in this folder. Default: DIR-verdicts, "
            "beside DIR."
        ),
    ] = None,
    max_cost: Annotated[
        float | None,
        Option(
            help="Limit the judge's cost in this build to this many US dollars. Default: no limit."
        ),
    ] = None,
    cache: Annotated[
        Path | None,
        Option(
            help="Keep finished work in this folder, for later builds to reuse. Default: "
            "BRAINTRACE_CACHE, or else $HF_HOME/braintrace."
        ),
    ] = None,
) -> None:
    """Verify submissions, and build a static leaderboard site."""
    from braintrace_eval.cli.printing import say
    from braintrace_eval.core.errors import count
    from braintrace_eval.leaderboard.building import build_board, require_judged
    from braintrace_eval.leaderboard.site import INDEX, probe_warnings
    from braintrace_eval.leaderboard.verify import rejection
    from braintrace_eval.workflows.leaderboard import judge_of_record

    settings = flag.settings_of(context)
    of_record = judge_of_record(folder, settings, flag.given(context))
    sources = _item_sources(item_lists, context)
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
