"""The record of an analysis's queries."""

from collections.abc import Iterator

from cuped_sql import limits


class Sent:
    """A second pass lists coefficients, so its text can outgrow the sums. Past a limit, titles are kept."""

    def __init__(self) -> None:
        self._queries: list[str] = []
        self._characters = 0

    def add(self, sql: str) -> None:
        self._characters += len(sql)
        if self._characters > limits.KEPT_SQL:
            title = sql.partition("\n")[0]
            sql = f"{title}\n-- Its {len(sql):,} characters were not kept."
        self._queries.append(sql)

    def __iter__(self) -> Iterator[str]:
        return iter(self._queries)
