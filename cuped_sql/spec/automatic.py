"""`covariates: auto`, which stands for the columns that raw tables build from each unit's history."""

import re

AUTO = "auto"
AUTOMATIC = re.compile(r"cuped_auto\d_", re.IGNORECASE)


def is_automatic(label: str) -> bool:
    return bool(AUTOMATIC.match(label))


def history_label(label: str) -> str | None:
    """What to call the 14-day covariate, which alone can show a purge. Older events expire, and may."""
    _, kind, column = label.lower().split("_", 2)
    return f"the history of {column}" if kind == "auto2" else None
