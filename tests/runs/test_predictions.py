import csv
import io
import json
import random

import pytest

from braintrace_eval.core.errors import InputError
from braintrace_eval.runs import read_predictions
from braintrace_eval.runs.prediction_files import REPLY_FIELDS
from tests.support.data import read_jsonl, reference, summary, values, write_jsonl

ANSWERS = {
    "a": "≥4",
    "b": 'Left; "large",\nand new\u2028',
    "c/step_1": "NA",
    "c/step_2": "2",
    "d": "",
}
FLAT = [{"id": id_, "prediction": text} for id_, text in ANSWERS.items()]
NESTED = [
    *({"item_id": id_, "raw_output": ANSWERS[id_]} for id_ in "abd"),
    {
        "item_id": "c",
        "steps": [
            {"step_id": "step_2", "raw_output": 2},
            {"step_id": "step_1", "raw_output": "NA"},
        ],
    },
]


def lines(records, end="\n"):
    return "".join(json.dumps(record, ensure_ascii=False) + end for record in records)


def table(delimiter=",", header=("item_id", "step_id", "answer"), answers=ANSWERS):
    out = io.StringIO()
    csv.writer(out, delimiter=delimiter).writerows(
        [header, *([*id_.partition("/")[::2], text] for id_, text in answers.items())]
    )
    return out.getvalue()


def read(path, known=ANSWERS):
    answers = read_predictions([path], list(map(reference, known))).answers
    return {id_: answer.text for id_, answer in answers.items()}


FORMS = {
    "flat.jsonl": lines(FLAT),
    "windows.jsonl": lines(FLAT, "\r\n\r\n"),
    "twice.jsonl": lines(FLAT + FLAT),
    "nested.jsonl": lines(NESTED),
    "array.json": json.dumps(NESTED, indent=2),
    "no-extension": lines(FLAT),
    "comma.csv": table(),
    "semicolon.csv": "sep=;\r\n" + table(";") + ";;\r\n",
    "tabs.txt": table("\t"),
    "titled.csv": "My results,,\r\n,,\r\n" + table(header=(" Item ID", "Step_ID", "Answer ")),
    **{
        f"{key}.jsonl": lines({"id": i, key: t} for i, t in ANSWERS.items())
        for key in (*REPLY_FIELDS, "answer")
    },
}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("name", FORMS)
def test_every_file_format_gives_the_same_answers(tmp_path, name, encoding):
    (tmp_path / name).write_bytes(FORMS[name].encode(encoding))
    assert read(tmp_path / name) == ANSWERS


def test_a_folder_tree_takes_ids_from_file_names(tmp_path):
    (tmp_path / "deep").mkdir()
    (tmp_path / "._a.json").write_bytes(b"\0\5")
    for record, suffix in zip(NESTED, [".json", ".output.json"] * 2, strict=True):
        (tmp_path / "deep" / (record["item_id"] + suffix)).write_text(
            json.dumps(record | {"item_id": None})
        )
    assert read(tmp_path) == ANSWERS


def test_any_text_survives_a_table(tmp_path):
    rng = random.Random(0)
    answers = {
        f"i{n}": "x" + "".join(rng.choices(',;\t|"\r\n\\é id{', k=9)) for n in range(300)
    } | {"long": "x" * 200_000}
    for delimiter in ",;\t":
        (tmp_path / "p.csv").write_bytes(table(delimiter, answers=answers).encode())
        assert read(tmp_path / "p.csv", answers) == answers


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (lines([FLAT[0], {"id": "zz", "text": "A"}]), "line 2: the item list has no instance 'zz'"),
        (
            json.dumps([FLAT[0], {"id": "a", "text": "B"}], indent=1),
            "line 6: a has another answer at .*line 2",
        ),
        (lines([{"id": "c", "text": "A"}]), "line 1: 'c' is a case"),
        (lines([{"text": "A"}]), "no id"),
        (lines([{"id": "a", "reply": "A"}]), "holds no answer"),
        (lines([{"id": "a", "text": ["A"]}]), "should be text"),
        (lines([{"id": "a", "text": "A" * 1_000_001}]), "over the limit"),
        (lines(FLAT)[:-9], "line 5: .*cut off"),
        (json.dumps(FLAT)[:-1], "cut off"),
        ("id,answer\na,left, and large\n", "line 2: more cells"),
        ('id,answer\na,"left\nb,right\n', "line 2: broken quoting"),
        ("id,answer\na,#NAME?\n", "spreadsheet has replaced"),
        ("id,answer\na,naïve\n".encode("cp1252"), "line 2: the encoding"),
        ("name,answer\na,A\n", "no header row"),
        ("", "is empty"),
    ],
    ids=lambda value: ascii(value[:20]),
)
def test_bad_files_name_the_place_and_the_cause(tmp_path, content, message):
    (tmp_path / "p").write_bytes(content if isinstance(content, bytes) else content.encode())
    with pytest.raises(InputError, match=message):
        read(tmp_path / "p")


def test_a_file_over_the_limit_is_refused_unread(tmp_path):
    with (tmp_path / "p").open("wb") as file:
        file.truncate(2**30)
    with pytest.raises(InputError, match="limit of 512 MiB"):
        read(tmp_path / "p")


def test_missing_answers_stay_in_the_denominator_unless_the_scope_is_narrowed(world, braintrace):
    write_jsonl(world.fill().root / "p.jsonl", [{"id": "closed_0", "prediction": "A"}])
    printed = braintrace("score", "p.jsonl", "--judge", "keywords", "--out", "all")
    assert (
        values(world.root / "all")["closed_broad"] == 1 / 9
        and values(world.root / "all")["case_success"] == 0
    )
    assert summary(world.root / "all")["counts"]["missing"] == 26 and "no answer at all" in printed
    info = json.loads((world.root / "all/run.json").read_text())
    assert {info[name] for name in ("protocol", "ablation", "image_cap")} == {"unknown"}
    braintrace("score", "p.jsonl", "--answered-only", "--out", "some")
    assert (
        summary(world.root / "some")["headline"]["closed_broad"].items()
        >= {"value": 1, "partial": True}.items()
    )
    braintrace(
        "score",
        "p.jsonl",
        "--config",
        "broad",
        "--judge",
        "none",
        "--protocol",
        "corrected",
        "--ablation",
        "none",
        "--out",
        "broad",
    )
    assert list(values(world.root / "broad")) == ["closed_broad_parsed", "closed_broad"]
    assert summary(world.root / "broad")["counts"]["no_evidence"] == 1
    info = json.loads((world.root / "broad/run.json").read_text())
    assert (info["protocol"], info["ablation"], info["declared"]) == (
        "corrected",
        None,
        ["protocol", "ablation"],
    )


def test_answers_that_would_replace_others_in_a_folder_are_refused(world, braintrace):
    world.fill()

    def score(*answers, expect=0):
        records = [{"id": f"closed_{n}", "prediction": text} for n, text in enumerate(answers)]
        predictions = write_jsonl(world.root / "p.jsonl", records)
        return braintrace("score", predictions, "--out", "run", expect=expect)

    score("A")
    score("A", "B")
    for answers in (("A", "C"), ("A",)):
        assert "holds other answers (closed_1)" in score(*answers, expect=2)
    assert [r["prediction"] for r in read_jsonl(world.root / "run/records.jsonl")[:2]] == ["A", "B"]


def test_another_tools_failed_request_is_pending(world, braintrace):
    write_jsonl(
        world.fill().root / "p.jsonl", [{"id": "closed_0", "raw_output": "", "error": "timeout"}]
    )
    braintrace("score", "p.jsonl", "--out", "run", expect=3)
    assert read_jsonl(world.root / "run/records.jsonl")[0]["status"] == "error"
    assert summary(world.root / "run")["headline"]["closed_broad"]["bounds"] == [0, 1 / 9]


def test_logs_that_conflict_with_the_item_list_or_a_flag_are_refused(world, braintrace):
    condition = world.fill().select().condition

    def log(name, **changes):
        doc = {
            "id": "closed_0",
            "condition": condition.model_copy(update=changes).model_dump_json(),
        }
        return write_jsonl(world.root / name, [{"doc": doc, "resps": [["A"]]}])

    assert "another item list" in braintrace(
        "score", log("a", items_sha256="0"), "--out", "r", expect=2
    )
    assert "made with protocol corrected" in braintrace(
        "score", log("b"), "--protocol", "paper", "--out", "r", expect=2
    )
    assert "different conditions" in braintrace(
        "score", log("b"), log("c", image_cap=4), "--out", "r", expect=2
    )
