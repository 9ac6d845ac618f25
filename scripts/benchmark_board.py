"""Time `braintrace leaderboard` on full-size submissions: a first build, then adding one more.

The verdicts of the judge of record are stored beforehand, so the judge's own time is excluded.
"""

import argparse
import tempfile
from pathlib import Path

from measuring import braintrace
from stand_in_items import write_items
from stand_in_scans import use_places_under
from stand_in_servers import Server, verdict
from stand_in_submissions import JUDGE, write_submission

from braintrace_eval.items import ItemList, load_items
from braintrace_eval.leaderboard.format import slug
from braintrace_eval.leaderboard.reading import read_submission
from braintrace_eval.leaderboard.verdict_store import VerdictStore
from braintrace_eval.scoring.judge.prompt import JudgePrompt


def _add(items: ItemList, board: Path, number: int, store: VerdictStore) -> None:
    audits = [record.audit for record in write_submission(items, board, number).records]
    name = slug(read_submission(board / str(number), board).manifest)
    store.add(name, *filter(None, audits))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--submissions", type=int, default=50)
    count = parser.parse_args().submissions
    with tempfile.TemporaryDirectory() as temporary, Server(verdict, 0) as judge:
        root = Path(temporary)
        use_places_under(root)
        write_items(root / "items")
        items, board = load_items(str(root / "items")), root / "board"
        store = VerdictStore(root / "board-verdicts", JUDGE, JudgePrompt().sha256)
        ways = {
            "Submitters' judges": ("--cache", root / "plain"),
            "A judge of record": ("--judge", JUDGE, "--judge-url", judge.url),
        }

        def build(what: str) -> None:
            for way, flags in ways.items():
                measured = braintrace("leaderboard", board, "--out", root / "site", *flags)
                print(f"{way}, {what}: {measured}", flush=True)

        for number in range(count):
            _add(items, board, number, store)
        build(f"the first build of {count}")
        build("nothing new")
        _add(items, board, count, store)
        build("one more")
        write_submission(items, board, count + 1)
        build("one more, whose verdicts an instant judge must first give")
        judge.shutdown()


if __name__ == "__main__":
    main()
