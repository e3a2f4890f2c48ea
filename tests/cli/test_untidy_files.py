"""An audit of an untidy file gives the right figures, or says what it could not see."""

import json
import re

import pandas as pd
import pytest

from tests.support.streams import config_file, lines

AUDIT = ["--group", "sex", "--decision", "status", "--favorable", "approved"]
DENIED = ["--unfavorable", "denied"]
LABEL = ["--label", "repaid", "--label-favorable", "yes"]
FAIR = {"f,approved": 30, "f,denied": 30, "m,approved": 30, "m,denied": 30}
UNFAIR = {"f,approved": 20, "f,denied": 30, "m,approved": 40, "m,denied": 10}


@pytest.fixture
def csv(tmp_path):
    """Writes each row as often as it says."""

    def write(rows, header="sex,status"):
        path = tmp_path / "rows.csv"
        path.write_text("".join([f"{header}\n", *(f"{row}\n" * n for row, n in rows.items())]))
        return path

    return write


@pytest.fixture
def audit(cli):
    """The exit status under --fail-on breach, the JSON, and the notes."""

    def call(path, *options):
        status, out, errors = cli("audit", path, *options, "--fail-on", "breach", "--json")
        assert out, errors
        return status, json.loads(out), errors

    return call


def figures(result, *names, attribute="sex"):
    groups = result["attributes"][attribute]["groups"]
    return {group: tuple(own[name] for name in names) for group, own in groups.items()}


def reasons(result):
    return [obstacle["reason"] for obstacle in result["attributes"]["sex"]["obstacles"]]


@pytest.mark.parametrize(
    ("bad", "of_denied", "options", "labeled"),
    [
        ("no", "NA", [], (20, 40)),
        ("no", "not funded", [], (20, 40)),
        ("no", "not funded", ["--label-unfavorable", "no"], (20, 40)),
        ("defaulted", "not funded", ["--label-unfavorable", "defaulted"], (20, 40)),
        ("defaulted", "not funded", [], (0, 0)),
    ],
)
def test_a_label_never_costs_a_decision(audit, csv, bad, of_denied, options, labeled):
    rows = {
        "f,approved,yes": 15,
        f"f,approved,{bad}": 5,
        f"f,denied,{of_denied}": 30,
        "m,approved,yes": 30,
        f"m,approved,{bad}": 10,
        f"m,denied,{of_denied}": 10,
    }
    status, result, notes = audit(csv(rows, "sex,status,repaid"), *AUDIT, *LABEL, *options)
    assert figures(result, "n", "selected", "labeled") == {
        "f": (50, 20, labeled[0]),
        "m": (50, 40, labeled[1]),
    }
    assert status == 1
    assert of_denied == "NA" or "'not funded' (40)" in notes
    assert ("--label-unfavorable" in notes) == (labeled == (0, 0))


def test_one_is_not_the_opposite_of_zero_among_counts(audit, csv):
    rows = {f"{row},{late}": n // 3 for row, n in FAIR.items() for late in (0, 1, 2)}
    _, result, notes = audit(csv(rows, "sex,status,late"), *AUDIT, "--label", "late", "--label-favorable", 0)
    assert figures(result, "n", "labeled") == {"f": (60, 0), "m": (60, 0)}
    assert "--label-unfavorable" in notes


@pytest.mark.parametrize(("other", "reason"), [("withdrawn", "unknown_decision"), ("", "missing_decision")])
def test_most_rows_may_be_left_out_but_then_nothing_passes(audit, csv, other, reason):
    status, result, _ = audit(csv(UNFAIR | {f"f,{other}": 110}), *AUDIT, *DENIED)
    assert (status, result["reasons"]) == (1, {reason: 110})
    assert figures(result, "n", "selected") == {"f": (50, 20), "m": (50, 40)}

    status, result, notes = audit(csv(FAIR | {f"f,{other}": 130}), *AUDIT, *DENIED)
    assert (status, result["attributes"]["sex"]["status"]) == (1, "too_few")
    assert "too little was seen" in notes


def test_rows_that_are_left_out_by_name_do_not_block_a_pass(audit, csv):
    status, result, _ = audit(csv(FAIR | {"f,withdrawn": 500}), *AUDIT, "--leave-out", "withdrawn")
    assert (status, result["reasons"], result["attributes"]["sex"]["status"]) == (
        0,
        {"ignored_value": 500},
        "ok",
    )


def test_a_misspelt_unfavorable_value_is_refused(cli, csv):
    status, _, errors = cli("audit", csv(UNFAIR), *AUDIT, "--unfavorable", "denyed")
    assert status == 2 and "'denied' (40)" in errors


@pytest.mark.parametrize(
    "rows",
    [
        {"f,approved": 60, "f,denied": 60},
        {"f,approved": 5, "f,denied": 5, "m,approved": 50, "m,denied": 50},
        FAIR | {"NA,approved": 200},
    ],
    ids=["one group", "a small group", "mostly no group"],
)
def test_fail_on_does_not_pass_without_sight(cli, audit, csv, rows):
    status, result, _ = audit(csv(rows), *AUDIT)
    assert (status, result["attributes"]["sex"]["status"]) == (1, "too_few")
    assert cli("audit", csv(rows), *AUDIT)[0] == 0


@pytest.mark.parametrize("spelling", ["NA", "(null)", "Sex Not Available", "Decline to self-identify"])
def test_a_non_answer_is_listed_and_can_be_declared_a_group(cli, audit, csv, spelling):
    path = csv(FAIR | {f"{spelling},approved": 55, f"{spelling},denied": 5})
    _, result, _ = audit(path, *AUDIT)
    assert (reasons(result), result["attributes"]["sex"]["non_answers"]) == (["no_group"], {spelling: 60})
    assert f'"{spelling}" (60)' in cli("audit", path, *AUDIT)[1]
    _, result, _ = audit(path, *AUDIT, "--declare", f"sex={spelling}")
    assert (result["status"], result["attributes"]["sex"]["reference"]) == ("breach", spelling)


def test_a_declared_group_is_one_to_every_command(cli, csv):
    rows = {f"{region},{x},{x > 2}": 3 for x in range(7) for region in ("NA", "EU")}
    path = csv({f"{row},{copy}": n for copy in range(10) for row, n in rows.items()}, "region,x,repaid,copy")
    options = [
        "--group",
        "region",
        "--declare",
        "region=NA",
        "--label",
        "repaid",
        "--label-favorable",
        "true",
    ]
    assert set(json.loads(cli("diagnose", path, *options, "--json")[1])["groups"]) == {"NA", "EU"}
    result = json.loads(cli("evaluate", path, *options, "--learner", "fair-od", "--json")[1])
    assert set(result["learners"]["fair-od"]["outliers"]["groups"]) == {"NA", "EU"}


def test_ones_own_non_answers_are_not_compared(audit, csv):
    path = csv(FAIR | {"U,approved": 40, "9,approved": 40})
    assert audit(path, *AUDIT)[1]["status"] == "breach"
    _, result, _ = audit(path, *AUDIT, "--non-answer", "sex=u", "--non-answer", "sex=9")
    assert (result["attributes"]["sex"]["unknown"], list(figures(result))) == (80, ["f", "m"])
    assert (result["status"], reasons(result)) == ("too_few", ["no_group"])  # All of them were approved.


def test_one_persons_decisions_are_not_many_peoples(audit, csv):
    def people(sex, n_approved):
        return {f"{sex},{'approved' if i < n_approved else 'denied'},{sex}{i}": 20 for i in range(40)}

    path = csv(people("f", 14) | people("m", 24), "sex,status,who")
    assert audit(path, *AUDIT)[1]["status"] == "breach"
    assert audit(path, *AUDIT, "--person", "who")[1]["status"] == "watch"


def test_bins_name_the_values_that_fit_none(cli, csv):
    options = ["--group", "age", "--bins", "age=62", *AUDIT[2:], "--fail-on", "breach"]
    unplaced = {"55-64,approved": 40, "senior,denied": 40, "8888,denied": 11}  # 55-64 lies in both bins
    status, _, errors = cli("audit", csv(unplaced, "age,status"), *options)
    assert status == 2 and all(value in errors for value in ("55-64", "senior", "8888"))
    status, out, _ = cli("audit", csv(unplaced | {"40,approved": 11}, "age,status"), *options)
    assert status == 1 and all(value in out for value in ("55-64", "senior", "8888"))


def test_a_band_within_one_bin_counts_in_it(audit, csv):
    bands = {"25-34,approved": 40, "35-44,denied": 10, "65-74,denied": 35, "75+,approved": 15}
    _, result, _ = audit(csv(bands, "age,status"), "--group", "age", "--bins", "age=62", *AUDIT[2:])
    assert sorted(figures(result, "selection_rate", attribute="age").values()) == [(0.3,), (0.8,)]


def test_codes_are_not_binned_as_ages(audit, csv):
    rows = {f"{age},{status}": 30 for age in (20, 40, 70) for status in ("approved", "denied")}
    options = ["--group", "age", "--bins", "age=25,62", *AUDIT[2:]]
    status, result, _ = audit(csv(rows | {"-1,approved": 50, "999,denied": 60}, "age,status"), *options)
    assert (status, set(figures(result, "n", attribute="age").values())) == (0, {(60,)})
    assert result["attributes"]["age"]["non_answers"] == {"unknown (code -1)": 50, "unknown (code 999)": 60}


@pytest.mark.parametrize(
    "options",
    [
        [*AUDIT, "--decision", "sex"],
        [*AUDIT, "--decision=status"],
        ["--group", "sex", "--score", "x", "--favorable-above", "1", "--favorable-above", "2"],
        [*AUDIT, "--reference", "sex=f", "--reference", "sex=m"],
        [*AUDIT, "--bins", "sex=1", "--bins", "sex=2"],
        [*AUDIT, "--fail-on", "watch", "--fail-on", "breach"],
    ],
    ids=range(6),
)
def test_an_option_of_one_value_is_not_given_twice(cli, csv, options):
    status, _, errors = cli("audit", csv(FAIR), *options)
    assert status == 2 and "given twice" in errors


@pytest.mark.parametrize(
    "option",
    [
        "--favorable-below 0",
        "--favorable-above 0",
        "--unfavorable x",
        "--label-favorable x",
        "--label-unfavorable x",
        "--leave-out x",
        "--declare sex=NA",
        "--intersect",
    ],
)
def test_no_option_is_ignored_beside_a_config(cli, csv, tmp_path, option):
    path = csv(FAIR)
    config = config_file(tmp_path, {"type": "file", "path": str(path)})
    status, _, errors = cli("audit", path, "--config", config, *option.split())
    assert status == 2 and "With --config" in errors


@pytest.mark.parametrize("period", [[], ["--to", "2023-12-31"]])
def test_conflicts_among_repeated_ids_are_told_in_any_order(cli, audit, tmp_path, period):
    def event(key, day, sex, status):
        at = f"2023-11-{day}"
        return {"id": key, "at": at, "applicant": {"sex": sex}, "outcome": {"status": status}}

    events = [
        event(i, day, "f", status) for day, status in ((10, "denied"), (13, "approved")) for i in range(50)
    ]
    events += [event(100 + i, 14, "m", "approved") for i in range(50)]
    for order in (events, events[::-1]):
        source = lines(tmp_path / "d.jsonl", order)
        options = ["--config", config_file(tmp_path, source, {"id": "id"}), *period]
        status, result, _ = audit(source["path"], *options)
        assert (status, result["conflicts"], figures(result, "selected")) == (1, 50, {"f": (0,), "m": (50,)})
    assert re.search(r"(?i)(differ|conflict).*: 50", cli("audit", source["path"], *options)[1])


def test_undated_rows_count_in_all_and_are_told_in_a_period(cli, audit, csv):
    def dated(n_undated):
        rows = {f"{row},2024-01-15": n for row, n in FAIR.items()} | {"f,denied,soon": n_undated}
        return csv(rows, "sex,status,day")

    options = [*AUDIT, "--time", "day"]
    _, result, _ = audit(dated(5), *options)
    assert (result["events"]["counted"], result["set_aside"]) == (125, {"bad_time": 5})
    status, result, _ = audit(dated(5), *options, "--from", "2024-01-01")
    assert (status, result["events"]["counted"], result["undated"]) == (0, 120, 5)
    assert audit(dated(500), *options, "--from", "2024-01-01")[0] == 1
    status, _, errors = cli("audit", dated(5), *options, "--from", "2025-01-01")
    assert status == 2 and "5 have no usable time in 'day'" in errors


@pytest.mark.parametrize("command", ["audit", "evaluate", "diagnose", "init"])
@pytest.mark.parametrize("kind", ["text", "workbook"])
def test_every_command_that_reads_a_file_can_be_told_how(cli, tmp_path, command, kind):
    rows = [["fm"[i % 2], i % 7, "yes" if i % 7 > 2 else "no"] for i in range(400)]
    path = tmp_path / "rows"
    if kind == "text":
        path.write_text("".join(["a title\n", *("~".join(map(str, row)) + "\n" for row in rows)]))
        reading = ["--delimiter", "~", "--skip-rows", 1, "--columns", "sex,x,repaid"]
    else:
        path = path.with_suffix(".xlsx")
        with pd.ExcelWriter(path) as book:
            pd.DataFrame({"a": [1], "b": [2]}).to_excel(book, sheet_name="notes", index=False)
            pd.DataFrame(rows, columns=["sex", "x", "repaid"]).to_excel(book, sheet_name="rows", index=False)
        reading = ["--sheet", "rows"]
    if command == "init":
        config = tmp_path / "c.toml"
        assert cli("init", path, *reading, "--out", config)[0] == 0
        draft = config.read_text().replace("[], unfavorable = []", '["yes"], unfavorable = ["no"]')
        config.write_text(draft.replace("\nlabel = ", "\ndecision = "))
        assert json.loads(cli("check", config, "--json")[1])["source"]["events"]["counted"] == 400
        return
    roles = ["--decision", "repaid", "--favorable", "yes"] if command == "audit" else LABEL
    status, out, errors = cli(command, path, "--group", "sex", *roles, *reading, "--json")
    assert status == 0, errors
    assert json.loads(out)["events"]["counted"] == 400


def test_a_reader_warns_once_and_rejections_are_named_from_the_top(cli, csv):
    path = csv(FAIR | {"f,pending": 1, "status,sex": 1, ",m": 1})
    _, _, notes = cli("audit", path, *AUDIT, *DENIED)
    assert notes.count("is another header") == 1
    assert re.findall(r"The first \w+ is at row (\d+)", notes) == ["122", "124"]
