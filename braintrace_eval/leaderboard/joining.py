"""What a submitter must run to be listed in a table, and not be set apart after paying."""

import shlex

from braintrace_eval.errors import that_apply
from braintrace_eval.leaderboard.boards import OUR_PROMPT_SHA256, Board, BoardEntry
from braintrace_eval.leaderboard.tables import BoardTable
from braintrace_eval.scoring.judge.base import NONE
from braintrace_eval.scoring.judge.prompt import JudgePrompt


def _own_files(board: Board, judged: BoardEntry | None) -> dict[tuple[str, str], str]:
    """The checksum of each file that is not the standard one, by its flag and placeholder."""
    files = {}
    if board.origin != "released":
        files["--items", "ITEM_LIST"] = board.items_sha256
    if board.system_prompt_sha256 not in (OUR_PROMPT_SHA256, "unknown"):
        files["--system-prompt", "SYSTEM_PROMPT"] = board.system_prompt_sha256
    if judged and judged.judge_prompt_sha256 != JudgePrompt().sha256:
        files["--judge-prompt", "JUDGE_PROMPT"] = str(judged.judge_prompt_sha256)
    return files


def flags_to_join(table: BoardTable, *, has_judge_of_record: bool) -> tuple[str, list[str]]:
    """The flags of `run`, and notes on them. Defaults are named too: a variable may change one."""
    board, judged = table.board, None if has_judge_of_record else table.judged_by
    files = _own_files(board, judged)
    flags = [
        ("--judge", judged.judge if judged else NONE),
        ("--protocol", board.protocol),
        ("--image-cap", str(board.image_cap)),
        *(("--show-column", column) for column in board.show_columns),
        *files,
    ]
    notes = [
        *(
            f"{placeholder} is this table's own ({checksum[:8]}): ask the board's owner for it."
            for (_, placeholder), checksum in files.items()
        ),
        judged and "If OpenAI does not serve that judge, add its server as `--judge-url`.",
        not (judged or has_judge_of_record)
        and "With `--judge none`, a model gets the two closed figures. Name a judge for the rest.",
        "unknown" in board.setting
        and "That table leaves a setting unknown. A run records all, so it gets its own table.",
    ]
    words = [word for flag in flags if flag[1] != "unknown" for word in flag]
    return shlex.join(words), that_apply(notes)
