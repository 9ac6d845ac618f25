"""compare, agreement and subgroups, from the command line."""

import csv
import json

import pytest

from tests.support.chat_server import graded, verdict
from tests.support.data import A, B, closed, open_ended, summary, write_items, write_jsonl

HOSTILE = "=cmd|[red]<b>&_%\\input{x}\x1b[2J"


@pytest.fixture
def scored(world, server, braintrace):
    rows = [
        make(f"{make.__name__}_{n}", patient_id_anon=str(n))
        for make in (closed, open_ended)
        for n in range(20)
    ]
    write_items(world.items, rows)

    def score(name, right, good, *flags):
        answers = [{"id": f"closed_{n}", "text": "A" if n < right else "B"} for n in range(20)]
        answers += [
            {"id": f"open_ended_{n}", "text": f"GOOD {n}" if n < good else f"=1+{n}"}
            for n in range(20)
        ]
        write_jsonl(world.root / "p.jsonl", answers)
        braintrace(
            "score",
            "p.jsonl",
            "--model",
            name,
            "--judge",
            "j",
            "--judge-url",
            server.url,
            "--out",
            name,
            *flags,
        )
        return name

    return score


def table(path):
    with open(path, encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def test_compare_gives_paired_differences_and_ranks_and_keeps_text_as_text(
    world, braintrace, scored
):
    printed = braintrace("compare", scored("a", 18, 2), scored("b", 8, 12, "--model", HOSTILE))
    row = table("comparison/differences.csv")[0]
    assert (row["figure"], row["B"], row["difference"]) == (
        "closed_broad_parsed",
        f"'{HOSTILE}",
        "0.5",
    )
    assert (float(row["p"]), float(row["p (Holm)"])) == pytest.approx((2 / 2**10, 2 / 2**10))
    ranks = table("comparison/tables/ranks.csv")[0]
    assert list(ranks.values())[:4] == ["a", "1", "2", "1"]
    assert ranks["Kendall tau: closed_broad_parsed, open_broad"] == "-1.0"
    assert "[red]" in printed and "\x1b" not in printed
    assert (
        r"\&\_\%\textbackslash{}input\{x\}"
        in (world.root / "comparison/differences.tex").read_text()
    )
    assert r"=cmd\|\[red\]&lt;b&gt;" in (world.root / "comparison/differences.md").read_text()


def test_compare_never_ranks_across_protocols_and_refuses_another_list(world, braintrace, scored):
    runs = [scored(name, 9, 9, "--protocol", name) for name in ("paper", "corrected")]
    assert (
        "Not ranked" in braintrace("compare", *runs)
        and not (world.root / "comparison/tables/ranks.csv").exists()
    )
    write_items(world.items, [closed("closed_0")])
    braintrace(
        "score",
        write_jsonl(world.root / "q.jsonl", [{"id": "closed_0", "text": "A"}]),
        "--out",
        "other",
    )
    assert "different item lists" in braintrace("compare", "paper", "other", expect=2)


def test_a_blinded_sheet_is_read_after_a_spreadsheet_has_saved_it(world, braintrace, scored):
    run = scored("famous-model", 0, 10)
    for name in ("sheet.csv", "same.csv"):
        braintrace("agreement", "sheet", run, "--size", 20, "--out", name)
    text, rows = (world.root / "sheet.csv").read_text(), table("sheet.csv")
    assert (
        text == (world.root / "same.csv").read_text()
        and "famous" not in text
        and "open_ended" not in text
    )
    assert sum(row["answer"].startswith("'=") for row in rows) == 10
    assert "may hold grades" in braintrace(
        "agreement", "sheet", run, "--out", "sheet.csv", expect=2
    )
    for row in rows:
        good = "GOOD" in row["answer"] or row["answer"].endswith(("+10", "+11"))
        row |= {"pass": " Yes" if good else "FALSE", "quality": "5,0" if good else "1"}
    with open("graded.csv", "w", encoding="utf-16", newline="") as file:
        writer = csv.DictWriter(file, rows[0], delimiter=";")
        writer.writeheader()
        writer.writerows(rows)
    braintrace("agreement", "between", run, "graded.csv", "--out", "result.json")
    result = {
        name: s["value"]
        for name, s in json.loads((world.root / "result.json").read_text())["all"].items()
    }
    assert (
        result["agreement"],
        result["kappa"],
        result["sensitivity"],
        result["specificity"],
    ) == pytest.approx((0.9, 0.8, 10 / 12, 1))
    assert "20 in common" in braintrace(
        "agreement", "between", run, scored("again", 0, 10, "--judge", "keywords")
    )
    assert "No answer is graded in both" in braintrace(
        "agreement", "between", run, "sheet.csv", expect=2
    )


def test_probes_tell_a_careful_judge_from_a_credulous_one(world, server, braintrace, scored):
    def rates(judge):
        braintrace(
            "agreement",
            "probe",
            "--judge",
            judge,
            "--judge-url",
            server.url,
            "--size",
            5,
            "--out",
            "r.json",
        )
        return [
            p["judged_rightly"]["value"]
            for p in json.loads((world.root / "r.json").read_text())["probes"].values()
        ]

    assert rates("careful") == [1, 1, 1, 1, 1]
    server.respond = lambda body: json.dumps(verdict(graded(body), True))
    assert rates("credulous") == [1, 0, 0, 0, 0]


def test_metadata_adds_subgroups_by_the_latest_study_and_audits_are_summed(world, scored):
    (world.root / "m.csv").write_text(
        "study_uid,Patient'sAge,Patient'sSex,FieldStrength_T,Manufacturer\n"
        f"{A},018M,F,1.494,SIEMENS\n{B},045Y,,3,GE MEDICAL SYSTEMS\n"
    )
    result = summary(world.root / scored("run", 5, 5, "--metadata", "m.csv"))
    groups = {
        axis: [[*tables[d]] for d in ("vendor", "field_strength", "age_band", "sex")]
        for axis, tables in result["breakdowns"].items()
    }
    assert groups == {
        "closed_broad": [["Siemens"], ["1.5 T"], ["0-17"], ["female"]],
        "closed_broad_parsed": [["Siemens"], ["1.5 T"], ["0-17"], ["female"]],
        "open_broad": [["GE"], ["3 T"], ["40-59"], ["unknown"]],
    }
    assert list(result["breakdowns"]["open_broad"]["demand"]) == ["longitudinal", "multi-sequence"]
    assert list(result["breakdowns"]["open_broad"]["bucket"]) == ["L3-EFF"]
    audit = result["audit"]["open_broad"]
    assert (audit["quality"]["value"], audit["faithfulness"]["value"]) == (2, 0.25)
    assert {kind: f["count"] for kind, f in audit["critical_errors"].items()} == {
        "wrong_laterality": 15
    }
