"""The program cuped-sql."""

import atexit
import gc

# Libraries make no garbage as they load, and Python's frequent search for it is a tenth of a short run.
OBJECTS_PER_COLLECTION = 100_000


def main() -> None:
    gc.set_threshold(OBJECTS_PER_COLLECTION)
    atexit.register(gc.freeze)  # spares Python's last search, through all that was loaded
    from cuped_sql import cli

    cli.main()


if __name__ == "__main__":
    main()
