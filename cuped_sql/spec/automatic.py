"""`covariates: auto`, which stands for the columns that raw tables build from each unit's history."""

import re

AUTO = "auto"
AUTOMATIC = re.compile(r"cuped_auto\d_", re.IGNORECASE)


def is_automatic(label: str) -> bool:
    return bool(AUTOMATIC.match(label))
