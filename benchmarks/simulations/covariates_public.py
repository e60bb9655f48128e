"""Public purchase logs, each cut into experiments with no effect. None is in this repository."""

import duckdb
import numpy as np

from benchmarks.simulations.covariates_logs import DAY, ENROLMENT_DAYS, log_of

PURCHASE_TASKS = [
    "Revenue",
    "Revenue in 7 days",
    "Orders",
    "Bought",
    "Bought in 24 hours",
    "Day-7 retention",
    "Revenue per order",
]


def cdnow(path):
    """CDNOW_master.txt. It has dates and no times, so everyone is assigned at a midnight."""
    user, day, _, amount = np.loadtxt(path, skiprows=1, unpack=True)
    rows = {"user_id": user.astype(int), "day": day.astype(int), "amount": amount}
    select = (
        "user_id, strptime(day::text, '%Y%m%d') as happened_at, 'order' as kind, amount, null::int as item"
    )
    with duckdb.connect() as connection:
        connection.register("purchases", rows)
        events = connection.sql(f"select {select} from purchases").df()
    return _experiments(events, "1997-06-02", count=6, step=DAY)


def grocery(path):
    """transactions.parquet of The Complete Journey. A basket is one order."""
    basket = (
        "household_id as user_id, transaction_timestamp as happened_at, round(sum(sales_value), 2) amount"
    )
    events = (
        duckdb.read_parquet(str(path)).aggregate(basket).order("all").df().assign(kind="order", item=np.nan)
    )
    return _experiments(events, "2017-03-06", count=6, step=1)


def online_retail(path):
    """Online Retail as CSV. An invoice is one order, or a refund if it is negative."""
    invoice = "CustomerID::int user_id, InvoiceDate happened_at, round(sum(Quantity * UnitPrice), 2) amount"
    lines = duckdb.read_csv(str(path), dtype={"InvoiceNo": "text"}).filter("CustomerID is not null")
    events = lines.aggregate(invoice).order("all").df()
    events = events.assign(kind=np.where(events.amount < 0, "refund", "order"), item=np.nan)
    return _experiments(events, "2011-02-07", count=6, step=1)


def _experiments(events, first_start, count, step):
    """They start seven weeks apart. Each assigns everyone who has bought before, at a random time."""
    rng = np.random.default_rng(0)
    for start in np.datetime64(first_start, "s") + 49 * DAY * np.arange(count):
        units = np.unique(events.user_id[events.happened_at < start])
        assigned_at = start + step * rng.integers(0, ENROLMENT_DAYS * DAY // step, len(units))
        yield log_of(rng, units, assigned_at, events, start)
