"""The command in a process of its own, with the pipes and locales that a shell can give it."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from click.testing import CliRunner

from cuped_sql.cli import main
from tests.sources.file.saved import CSV, arms, text
from tests.support.checks import AS_T, assert_row

FLAGS = ["--variant", "variant", "--control", "control", "--metric", "y:x"]


@pytest.fixture(autouse=True)
def units(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("units.csv").write_text(text(variant=arms("control", "新" * 15)), encoding="utf-8")


def analyze(source, *flags, stdout=subprocess.PIPE, **options):
    command = [sys.executable, "-m", "cuped_sql", "analyze", source, *FLAGS, *flags]
    return subprocess.run(command, stdout=stdout, stderr=subprocess.PIPE, encoding="utf-8", **options)


def test_piped_output_is_plain_utf_8_in_80_columns_whatever_the_locale():
    done = analyze("units.csv", env=os.environ | {"PYTHONIOENCODING": "cp1252", "COLUMNS": ""})
    assert "新" * 15 in done.stdout
    assert "\x1b" not in done.stdout
    assert max(map(len, done.stdout.splitlines())) <= 80


def test_a_closed_pipe_does_not_cost_the_report():
    read, write = os.pipe()
    os.close(read)
    done = analyze("units.csv", "--html", "report.html", stdout=write)
    os.close(write)
    assert (done.returncode, done.stderr) == (0, "")
    assert Path("report.html").stat().st_size


def test_output_that_cannot_be_written_is_an_error():
    with open("units.csv") as read_only:
        done = analyze("units.csv", stdout=read_only)
    assert done.returncode == 1
    assert done.stderr.startswith("Error: cannot write the results")


def test_a_pipe_is_refused_as_a_source():
    done = analyze("/dev/stdin", input=CSV)
    assert done.returncode == 2
    assert "is a pipe" in done.stderr


def test_the_report_does_not_replace_a_file_of_another_kind():
    before = Path("units.csv").read_bytes()
    done = CliRunner().invoke(main, ["analyze", "units.csv", *FLAGS, "--html", "units.csv"])
    assert done.exit_code == 2
    assert Path("units.csv").read_bytes() == before


def test_a_file_needs_no_known_ending():
    Path("export.dat").write_text(CSV)
    done = CliRunner().invoke(main, ["analyze", "export.dat", *FLAGS, "--format", "json"])
    assert_row(*json.loads(done.stdout), **AS_T)


@pytest.mark.parametrize("command", ["", *main.commands])
def test_help_has_an_example_and_fits_80_columns(command):
    shown = CliRunner().invoke(main, [*command.split(), "--help"], terminal_width=78).stdout
    assert f"  cuped-sql {command}" in shown
    assert max(map(len, shown.splitlines())) <= 80
