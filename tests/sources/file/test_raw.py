"""Assignments, events and attributes from files give what the same rows give from tables."""

import duckdb
import polars as pl
import pytest

import cuped_sql as cs
from cuped_sql.jobs.output import assignments_hash, spec_hash
from cuped_sql.readout.hashes import metric_hashes
from tests.sources.file.saved import from_sql, save, save_book
from tests.support.checks import assert_row, assert_same, assert_says

IDS = ["7", "007", *map(str, range(10, 32))]
TABLES = {
    "assigned": pl.DataFrame({"id": IDS, "arm": ["1.1", "1.10"] * 12, "test": "checkout"}).with_columns(
        at=pl.datetime(2026, 3, 1, 9)
    ),
    "orders": pl.DataFrame(
        {
            "buyer": IDS * 3,
            "amount": [i * i % 17 + 0.5 for i in range(72)],
            "status": ["paid", "paid", "open"] * 24,
        }
    ).with_columns(at=pl.datetime(2026, 3, 1 + pl.int_range(72) % 5, pl.int_range(72) % 2 * 12)),
    "users": pl.DataFrame(
        {"id": IDS, "country": ["NA", "NA", "DE", "DE"] * 6, "is_bot": [False] * 23 + [True]}
    ),
}


def spec(place):
    return cs.Experiment(
        name="checkout",
        source={
            "assignments": {**place("assigned"), "time": "at", "experiment": "test"},
            "attributes": {**place("users"), "where": "not is_bot"},
            "events": {"orders": {**place("orders"), "time": "at", "unit": "buyer"}},
            "columns": {
                "revenue": {"from": "orders", "sum": "amount", "where": "status = 'paid' and amount > 2"},
                "kinds": {"from": "orders", "count_distinct": "status"},
                "orders": {"from": "orders", "count": "*"},
            },
            "pre_days": 0,
            "end": "2026-03-05",
        },
        unit="id",
        variant="arm",
        control="1.1",
        metrics=["revenue", "kinds", "orders"],
        segments=["country"],
    )


def unhashed(rows):
    return [{key: value for key, value in row.items() if key != "metric_hash"} for row in rows]


@pytest.fixture(scope="module")
def from_tables():
    with duckdb.connect() as connection:
        for name, frame in TABLES.items():
            connection.from_arrow(frame.to_arrow()).create(name)
        return unhashed(cs.analyze(spec(lambda name: {"table": name}), connection).to_dicts())


def saved(folder, form):
    for name, frame in TABLES.items():
        if form == "xlsx":
            save_book(folder, {name: [frame.columns, *frame.rows()]}, f"{name}.xlsx")
        else:
            getattr(frame, f"write_{form}")(folder / f"{name}.{form}")
    return spec(lambda name: {"file": folder / f"{name}.{form}"})


@pytest.mark.parametrize("form", ["csv", "parquet", "ndjson", "xlsx"])
def test_files_give_what_tables_give(tmp_path, from_tables, form):
    rows = cs.analyze(saved(tmp_path, form)).to_dicts()
    assert_row(rows[0], n_control=12, n_treatment=11, variant="1.10")
    assert_same(unhashed(rows), from_tables)


def test_stored_sql_reads_the_files(tmp_path, from_tables):
    asked = saved(tmp_path, "csv")
    assert_row(from_sql(asked, cs.to_sql(asked))[0], estimate=from_tables[0]["estimate"], n_treatment=11)


def test_options_stand_beside_the_file_whose_path_is_relative_to_the_spec(tmp_path):
    save(tmp_path, "id,arm,at\n" + "".join(f"{i},{'ab'[i % 2]},2026-03-01\n" for i in range(4)), "a.csv")
    orders = "".join(f"{i};02.03.2026;{i},5 €\n" for i in range(4))
    save(tmp_path, f"Orders\nID;At;Amount\n{orders}Source: the shop\n".encode("cp1252"), "o.csv")
    text = """
        {unit: id, variant: arm, control: a, metrics: [revenue], source: {
          assignments: {file: a.csv, time: at}, pre_days: 0, end: 2026-03-02,
          events: {orders: {file: [o.csv], time: at, encoding: cp1252,
            decimal: ",", symbols: €, date_format: "%d.%m.%Y"}},
          columns: {revenue: {from: orders, sum: amount}}}}"""
    [row] = cs.analyze(cs.Experiment.from_yaml(save(tmp_path, text, "spec.yml"))).to_dicts()
    assert_row(row, mean_control=1.5, mean_treatment=2.5)
    for option, words in (
        (", symbols: €", ['"amount" holds', "--symbol"]),
        (', date_format: "%d.%m.%Y"', ["date_format"]),
    ):
        with pytest.raises(cs.DataError) as caught:
            cs.analyze(cs.Experiment.from_yaml(save(tmp_path, text.replace(option, ""), "spec.yml")))
        assert_says(caught.value, "o.csv, ", *words)


ASSIGNED = "id,arm,at\n" + "".join(f"{i},{'ab'[i % 2]},2026-03-01 09:00:00\n" for i in range(4))


def with_orders(folder, rows, where=None, assignments=None):
    source = {
        "assignments": {**(assignments or {"file": save(folder, ASSIGNED, "a.csv")}), "time": "at"},
        "events": {"orders": {"file": save(folder, f"id,at,amount,status\n{rows}", "o.csv"), "time": "at"}},
        "columns": {"revenue": {"from": "orders", "sum": "amount", "where": where}},
        "pre_days": 0,
        "end": "2026-03-02",
    }
    return cs.Experiment(source=source, unit="id", variant="arm", control="a", metrics=["revenue"])


def test_an_events_file_with_a_header_alone_is_an_empty_table(tmp_path):
    [row] = cs.analyze(with_orders(tmp_path, "", "status = 'paid'")).to_dicts()
    assert_row(row, n_control=2, mean_control=0)
    assert_says(row["notes"], '"orders" has no rows')


@pytest.mark.parametrize("test", ["status = 'refunded'", "status like 'r%'", "status > 1", "status"])
def test_a_column_of_gaps_suits_any_condition_until_it_is_filled(tmp_path, test):
    rows = "".join(f"{i},2026-03-02,{i},\n" for i in range(4))
    asked = with_orders(tmp_path, rows, f"({test}) is not true")
    assert_row(*cs.analyze(asked).to_dicts(), mean_control=1, mean_treatment=2)
    sql = cs.to_sql(asked)
    with pytest.raises(duckdb.Error, match='"status" holds "refunded"'):
        from_sql(with_orders(tmp_path, rows + "1,2026-03-02,9,refunded\n"), sql)


def test_ids_in_a_file_meet_the_integers_of_a_table(tmp_path):
    rows, table = "".join(f"{i},2026-03-02,{i},\n" for i in range(4)), {"table": "assigned"}
    with duckdb.connect() as connection:
        connection.read_csv(str(save(tmp_path, ASSIGNED))).create("assigned")
        [row] = cs.analyze(with_orders(tmp_path, rows, assignments=table), connection).to_dicts()
        assert_row(row, mean_control=1, mean_treatment=2)
        with pytest.raises(cs.DataError, match="leading zeros"):
            cs.analyze(with_orders(tmp_path, rows + "002,2026-03-02,5,\n", assignments=table), connection)


def test_a_fault_has_its_entry(tmp_path):
    asked = saved(tmp_path, "csv")
    with pytest.raises(cs.SpecError, match=r"source\.assignments\.file: only DuckDB"):
        cs.to_sql(asked, "postgres")
    TABLES["orders"].rename({"amount": "amounts"}).write_csv(tmp_path / "orders.csv")
    with pytest.raises(cs.SpecError, match=r'revenue\.sum: no column "amount".*"amounts"'):
        cs.analyze(asked)
    (tmp_path / "orders.csv").unlink()
    with pytest.raises(cs.SpecError, match=r"source\.events\.orders\.file: no file matches"):
        cs.analyze(asked)
    with pytest.raises(cs.SpecError, match=r"assignments\.decimal: this is for a file"):
        spec(lambda name: {"table": name, "decimal": ","})


@pytest.mark.parametrize("hashed", [spec_hash, assignments_hash, metric_hashes])
def test_a_hash_knows_a_file_by_its_name(hashed):
    here, moved, other = (
        spec(lambda name, at=at: {"file": f"{at}{name}.csv"}) for at in ("a/", "b/", "a/old_")
    )
    assert hashed(here) == hashed(moved) != hashed(other)
