"""This module lays boards out as tables in which all the scores in a column are comparable."""

import shlex
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from braintrace_eval.analysis.figures import EXACT_MATCH, HEADLINE
from braintrace_eval.config.choices import IMAGE_CAP
from braintrace_eval.core.errors import that_apply
from braintrace_eval.items import open_ms
from braintrace_eval.leaderboard.boards import OUR_PROMPT_SHA256, Board, BoardEntry, RankedScore
from braintrace_eval.report.caveats import ORIGIN_CAVEATS, shown_columns_caveat
from braintrace_eval.scoring.judge.base import NONE
from braintrace_eval.scoring.judge.prompt import JudgePrompt

_JUDGED = [name for name, axis in HEADLINE.items() if axis.judged]


@dataclass(frozen=True)
class BoardTable:
    """This is one table on the leaderboard's page. All its judged scores come from one judge."""

    heading: str
    board: Board
    entries: list[BoardEntry]
    columns: list[str]
    judged_by: BoardEntry | None  # any entry that the table's judge graded

    def has_other_judge(self, entry: BoardEntry, name: str) -> bool:
        own = self.judged_by and self.judged_by.judge_group
        return name in _JUDGED and name in entry.figures and entry.judge_group != own

    def score(self, entry: BoardEntry, name: str) -> RankedScore | None:
        return None if self.has_other_judge(entry, name) else entry.figures.get(name)

    def exact_match_apart(self, entry: BoardEntry, name: str) -> RankedScore | None:
        """Return the exact-match form of an entry's named score, or None if it need not be shown.

        It is shown if it differs from the named score, or if the board uses the released item list
        with the protocol `paper`.
        """
        exact = entry.figures.get(EXACT_MATCH.get(name, ""))
        differs = exact and exact.value != entry.figures[name].value
        return exact if differs or self.board.matches_paper_setup else None

    def best_first(self, name: str) -> list[tuple[BoardEntry, RankedScore]]:
        """Return `(entry, score)` for this table's entries that have the named score, best first.

        A pending score is sorted by its lowest possible value.
        """
        scored = [(entry, score) for entry in self.entries if (score := self.score(entry, name))]
        return sorted(scored, key=lambda pair: -pair[1].at_least)

    def contenders(self, name: str) -> list[tuple[BoardEntry, RankedScore]]:
        """Return `(entry, score)` for this table's entries that compete on a score, best first.

        An entry competes if it has a rank or rivals, and so may be named as the score's leader.
        """
        return [(e, score) for e, score in self.best_first(name) if score.rank or score.rivals]

    @property
    def sorted_by(self) -> str:
        """Return the name of the score by which this table's rows are sorted.

        That is the first column that has any score, or else the first column.
        """
        return next((name for name in self.columns if self.best_first(name)), self.columns[0])

    @property
    def needs_a_judge(self) -> bool:
        return any(name in _JUDGED for name in self.columns)

    @property
    def why_closed(self) -> str | None:
        """Return the reason why no new run can be listed in this table, or None if one can."""
        board = self.board
        if "unknown" in board.setting:
            return (
                "A setting of the main table is unknown. A new run records every setting, so it "
                "gets a separate table."
            )
        is_raised = board.protocol == "corrected" and int(board.image_cap) > IMAGE_CAP
        if is_raised and not board.deep_stacks:
            return (
                f"In the main table, a stack has at most {IMAGE_CAP} slices. A new run with this "
                "image cap has deeper stacks, so it gets a separate table."
            )
        return None

    @property
    def rows(self) -> list[BoardEntry]:
        place = {entry.page: n for n, (entry, _) in enumerate(self.best_first(self.sorted_by))}
        return sorted(self.entries, key=lambda entry: place.get(entry.page, len(place)))

    @property
    def setting(self) -> list[str]:
        return [words for words in _in_words(self.board).values() if words not in ("", _NO_COLUMNS)]


_NO_COLUMNS = "no extra column shown"
_LABELS = {True: "a label before each image", False: "labels in a legend"}


def _in_words(board: Board) -> dict[str, str]:
    prompt = {OUR_PROMPT_SHA256: "the standard system prompt", "unknown": "system prompt unknown"}
    shown = ", ".join(board.show_columns)
    return {
        "list": f"{board.title} ({board.items_sha256[:8]})",
        "protocol": f"protocol {board.protocol}",
        "labels": _LABELS[board.inline_labels] if board.protocol == "corrected" else "",
        "cap": f"image cap {board.image_cap}{' with deeper stacks' * board.deep_stacks}",
        "prompt": prompt.get(
            board.system_prompt_sha256, f"another system prompt ({board.system_prompt_sha256[:8]})"
        ),
        "columns": f"also shown {shown}" if shown else _NO_COLUMNS,
    }


def board_caveats(board: Board) -> list[str]:
    found = [
        ORIGIN_CAVEATS.get(board.origin),
        "unknown" in board.setting
        and "A setting of these submissions is unknown, so they may not have been run in the "
        "same way.",
        shown_columns_caveat(board.show_columns),
    ]
    return that_apply(found)


def _heading(board: Board, main: Board) -> str:
    if board is main:
        return f"Results: {board.title}"
    own, usual = _in_words(board), _in_words(main)
    differing = (part for part in own if own[part] != usual[part] and own[part] and usual[part])
    changes = (f"{own[part]}, not {usual[part]}" for part in differing)
    return f"Listed separately: {'; '.join(changes)}"


def _tables(board: Board, heading: str) -> Iterator[BoardTable]:
    """Yield a board's main table, for its most common judge, then a table for each other judge."""
    by_judge = defaultdict(list)
    for entry in board.entries:
        if entry.judge_group:
            by_judge[entry.judge_group].append(entry)
    groups = sorted(by_judge.values(), key=lambda group: (group[0].judge_failed, -len(group)))
    usual = groups[0][0] if groups else None
    yield BoardTable(heading, board, board.entries, board.possible_scores, usual)
    judged = [name for name in board.possible_scores if name in _JUDGED]
    for group in groups[1:]:
        assert usual
        other = group[0]
        change = f"judge {other.judge}, not {usual.judge}"
        if other.judge_prompt_sha256 == usual.judge_prompt_sha256 and other.judge == usual.judge:
            change = f"judge {other.judge}, served as another model"
        elif other.judge == usual.judge:
            change = f"judge {other.judge} with another prompt"
        yield BoardTable(f"Listed separately: {change}", board, group, judged, other)


def tables_of(boards: Sequence[Board]) -> list[BoardTable]:
    return [table for board in boards for table in _tables(board, _heading(board, boards[0]))]


def _own_files(board: Board, judged: BoardEntry | None) -> dict[tuple[str, str], str]:
    """Return the checksum of each non-standard file that a board's runs used.

    The files are the item list, the system prompt and the judge's prompt of the entry `judged`.
    Each key is `(flag, placeholder)`.
    """
    files = {}
    if board.origin not in ("released", open_ms.NAME):
        files["--items", "ITEM_LIST"] = board.items_sha256
    if board.system_prompt_sha256 not in (OUR_PROMPT_SHA256, "unknown"):
        files["--system-prompt", "SYSTEM_PROMPT"] = board.system_prompt_sha256
    if judged and judged.judge_prompt_sha256 != JudgePrompt().sha256:
        files["--judge-prompt", "JUDGE_PROMPT"] = str(judged.judge_prompt_sha256)
    return files


def flags_to_join(table: BoardTable, *, has_judge_of_record: bool) -> tuple[str, list[str]]:
    """Return the `run` flags that a submitter needs to be listed in a table, and notes on them.

    Defaults are named too, because an environment variable may override them.
    """
    board, judged = table.board, None if has_judge_of_record else table.judged_by
    files = _own_files(board, judged)
    flags = [
        *([("--items", open_ms.NAME)] if board.origin == open_ms.NAME else []),
        ("--judge", judged.judge if judged else NONE),
        ("--protocol", board.protocol),
        ("--image-cap", str(board.image_cap)),
        *(("--show-column", column) for column in board.show_columns),
        *files,
    ]
    notes = [
        *(
            f"{placeholder} is a file specific to this table ({checksum[:8]}). Ask the "
            "leaderboard's owner for it."
            for (_, placeholder), checksum in files.items()
        ),
        judged and "If OpenAI does not serve that judge, add its server as `--judge-url`.",
        table.needs_a_judge
        and not (judged or has_judge_of_record)
        and "With `--judge none`, a model gets only the multiple-choice scores. Name a judge "
        "to get the others.",
        table.why_closed,
    ]
    words = [word for flag in flags if flag[1] != "unknown" for word in flag]
    if board.protocol == "corrected" and not board.inline_labels:
        words.append("--legend")
    return shlex.join(words), that_apply(notes)
