import pytest

from tests.support.commands import declared
from tests.support.data import case, closed, open_ended, three_d, write_items, write_jsonl


@pytest.fixture
def scored(world, server, braintrace, monkeypatch):
    monkeypatch.delenv("BRAINTRACE_SCANS")
    rows = [closed(f"c{n}", patient_id_anon=str(n)) for n in range(30)]
    write_items(
        world.items, [*rows, open_ended("o0"), open_ended("o1"), three_d(closed("d")), case("k")]
    )
    ids = [i.question.id for i in world.select(ablation="no_image").instances]

    def score(name, right=20, *flags, expect=0, good="GOOD"):
        texts = {id_: good if id_ != "o1" else "Bad." for id_ in ids} | {
            f"c{n}": "AB"[n >= right] for n in range(30)
        }
        write_jsonl(
            world.root / "p.jsonl", [{"id": id_, "text": text} for id_, text in texts.items()]
        )
        braintrace(
            "score",
            "p.jsonl",
            *declared("paper"),
            "--judge",
            "j",
            "--judge-url",
            server.url,
            "--out",
            name,
            *flags,
            expect=expect,
        )
        return name

    return score


@pytest.fixture
def submission(world, braintrace, scored):
    braintrace("submit", scored("run"), "--name", "Model", "--out", "board/model")
    return world.root / "board" / "model"
