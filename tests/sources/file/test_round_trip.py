"""A random table, written in a random dialect, gives the counts and means of its rows."""

import csv
import gzip
import json
import random
from statistics import fmean
from types import SimpleNamespace

import pytest

from tests.sources.file.saved import run, save, save_book

NOTES = ["", "é", 'a "b"', "a,b;c|d\te", "#", "'", "“5 €”"]
LABELS = [("control", "new flow"), ("007", "7"), ("1.1", "1.10"), ("Zürich", "Arm B: new, blue")]


def table(choose):
    labels = choose.choice(LABELS)
    notes = NOTES + ["one\ntwo"] * choose.randrange(2)
    names = choose.sample(["id", "variant", "y", "note"], 4)
    rows = []
    for i in range(choose.choice([6, 40, 1_200])):
        row = {"id": f"u{i}", "variant": labels[i % 2], "y": choose.randrange(-(10**6), 10**6) / 100}
        rows.append({name: row.get(name, choose.choice(notes)) for name in names})
    return labels, rows


def assert_read_back(path, options, labels, rows):
    [result] = run(path, options, control=labels[0], unit="id", metrics={"y": {}})
    assert result["variant"] == labels[1]
    assert "left out" not in (result["notes"] or "")
    for label, side in zip(labels, ["control", "treatment"], strict=True):
        values = [row["y"] for row in rows if row["variant"] == label]
        assert (result[f"n_{side}"], result[f"mean_{side}"]) == (len(values), pytest.approx(fmean(values)))


@pytest.mark.parametrize("seed", range(40))
def test_delimited_text(tmp_path, seed):
    choose = random.Random(seed)
    labels, rows = table(choose)
    decimal, thousands = choose.choice([(".", ""), (",", ""), (".", ","), (",", "."), (",", " "), (".", "'")])
    symbol = choose.choice(["", "$"])
    marks = str.maketrans({".": decimal, ",": thousands})
    cells = [(row | {"y": symbol + f"{row['y']:,.2f}".translate(marks)}).values() for row in rows]
    cells.insert(choose.randrange(len(cells)), choose.choice([[], [""] * 4, ["  "], list(rows[0])]))
    above = [["A title"], []][: choose.randrange(3)]
    below = choose.choice([[], [[f"({len(rows)} rows)"]], [[], ["Source: the shop", "", "", ""]]])
    written = []
    writer = csv.writer(
        SimpleNamespace(write=written.append),
        delimiter=choose.choice(",;\t|"),
        quoting=choose.choice([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    )
    writer.writerows([*above, list(rows[0]), *cells, *below])
    endings = choose.choice([["\n"], ["\r\n"], ["\r"], ["\n", "\r\n"]])
    text = "".join(line.removesuffix("\r\n") + choose.choice(endings) for line in written)
    encoding = choose.choice(["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "utf-32", "cp1252", "gb18030"])
    name, pack = choose.choice([("a.csv", bytes), ("a.txt", bytes), ("a.csv.gz", gzip.compress)])
    options = {
        "encoding": encoding,
        "decimal": decimal,
        "thousands": thousands or None,
        "symbols": symbol or None,
    }
    assert_read_back(save(tmp_path, pack(text.encode(encoding)), name), options, labels, rows)


@pytest.mark.parametrize("seed", range(6))
def test_a_workbook(tmp_path, seed):
    choose = random.Random(seed)
    labels, rows = table(choose)
    margin = [None] * choose.randrange(2)
    cells = [[*margin, *each] for each in (rows[0], *(row.values() for row in rows))]
    above = [["A title"], []][: choose.randrange(3)]
    below = [[], [*margin, "Source: the shop"]][: choose.randrange(3)]
    assert_read_back(save_book(tmp_path, {"Empty": [], "Data": above + cells + below}), {}, labels, rows)


@pytest.mark.parametrize("seed", range(6))
def test_json_lines_in_shards(tmp_path, seed):
    choose = random.Random(seed)
    labels, rows = table(choose)
    encoding, shards = choose.choice(["utf-8", "utf-16", "cp1252"]), choose.randrange(1, 4)
    for shard in range(shards):
        shuffled = [dict(choose.sample(list(row.items()), 4)) for row in rows[shard::shards]]
        lines = [
            json.dumps(row, ensure_ascii=False) + choose.choice(["\n", "\r\n", "\n\n"]) for row in shuffled
        ]
        save(tmp_path, "".join(lines).encode(encoding), f"{shard}.jsonl")
    save(tmp_path, "", "empty.jsonl")
    assert_read_back(tmp_path, {"encoding": encoding}, labels, rows)
