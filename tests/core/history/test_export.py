"""Exports hold every call, and nothing that a spreadsheet would run."""

import csv
import io
import json
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from doorlatch_core.base.errors import DoorlatchError
from doorlatch_core.history import export
from doorlatch_core.history.export import export_history, format_csv_row
from doorlatch_core.history.reader import CallRecord
from tests.desktop.gui.driver import build_answered_call, record_calls


@given(st.text(alphabet='=+-@\t\r\n;," a1\uff1d\ud800\x00', max_size=12))
def test_no_cell_starts_a_formula_whatever_the_separator(text):
    written = io.StringIO()
    csv.writer(written, quoting=csv.QUOTE_ALL).writerow(
        format_csv_row(CallRecord(1, 0, text, text, text, {text: text}, "ran", text))
    )
    written.getvalue().encode()
    for separator in ",;\t":
        for row in csv.reader(io.StringIO(written.getvalue()), delimiter=separator):
            assert not [cell for cell in row if cell.lstrip().startswith(tuple("=+-@\uff1d"))]


def test_both_forms_hold_every_call(tmp_path, monkeypatch):
    monkeypatch.setattr(export, "PROGRESS_INTERVAL", 2)
    record_calls(
        [
            *[{}] * 5,
            build_answered_call("denied", tool="=cmd()", arguments={"path": 'é,"\n', "list": ["x" * 1000] * 50}),
        ]
    )
    fractions = []
    assert (
        export_history(tmp_path / "a.csv", "csv", fractions.append)
        == export_history(tmp_path / "a.jsonl", "jsonl")
        == 6
    )
    with (tmp_path / "a.csv").open(encoding="utf-8-sig", newline="") as file:
        *_, last = csv.DictReader(file)
    assert (last["tool"], last["outcome"], last["decided_by"]) == ("'=cmd()", "Denied", "You")
    assert "é" in last["arguments"] and "[cut: " in last["arguments"] and len(last["arguments"]) < 32_767
    assert json.loads((tmp_path / "a.jsonl").read_text().splitlines()[-1])["arguments"]["path"] == 'é,"\n'
    assert fractions == sorted(set(fractions)) and len(fractions) == 3
    assert sys.platform == "win32" or (tmp_path / "a.csv").stat().st_mode & 0o077 == 0


def test_an_export_that_stops_leaves_the_old_file(tmp_path):
    def stop(_fraction):
        raise KeyboardInterrupt

    record_calls([{}])
    (file := tmp_path / "a.csv").write_text("before")
    with pytest.raises(KeyboardInterrupt):
        export_history(file, "csv", stop)
    assert file.read_text() == "before" and list(tmp_path.iterdir()) == [file]
    with pytest.raises(DoorlatchError, match="Choose another place"):
        export_history(tmp_path / "absent" / "a.csv", "csv")
