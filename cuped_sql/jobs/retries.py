"""One connection for a whole run, opened again when it is lost."""

import logging
import threading
from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack, suppress
from typing import Any, TypeVar

from tenacity import Retrying, retry_if_exception_type, stop_after_attempt, wait_exponential, wait_random

from cuped_sql.errors import CupedError, TransientError, WarehouseError
from cuped_sql.warehouse import Warehouse

log = logging.getLogger("cuped_sql")

T = TypeVar("T")
FIRST_WAIT = 1.0
LONGEST_WAIT = 60.0


class Link:
    def __init__(self, opener: Callable[[], AbstractContextManager[Warehouse]], retries: int) -> None:
        self._opener, self._retries = opener, retries
        self._stack = ExitStack()
        self._warehouse: Warehouse | None = None
        self._unreachable: WarehouseError | None = None
        self._stopped = threading.Event()

    def attempt(self, action: Callable[[Warehouse], T]) -> T:
        """Do a whole read or transaction, and do it over after a lost connection or a conflict."""
        if self._unreachable:  # or each experiment would wait it out, and a wrong login lock the account
            raise self._unreachable
        # Unequal waits keep two runs that met from meeting again.
        wait = wait_exponential(FIRST_WAIT, LONGEST_WAIT) + wait_random(-FIRST_WAIT / 4, 0)
        stop, retry = stop_after_attempt(1 + self._retries), retry_if_exception_type(TransientError)
        try:
            for trial in Retrying(self._pause, stop, wait, retry, before_sleep=self._let_go, reraise=True):
                self.check_wanted()
                with trial:
                    self._warehouse = self._warehouse or self._stack.enter_context(self._opener())
                    result = action(self._warehouse)
        except WarehouseError as error:
            self._unreachable = None if self._warehouse else error
            self.close()
            raise
        return result

    def connects(self) -> bool:
        with suppress(CupedError):
            return self.attempt(lambda warehouse: True)
        return False

    def stop(self) -> None:
        """From another thread: cancel the running statement, and refuse any further attempt."""
        self._stopped.set()
        if warehouse := self._warehouse:
            warehouse.cancel()

    def check_wanted(self) -> None:
        if self._stopped.is_set():
            raise KeyboardInterrupt

    def _pause(self, seconds: float) -> None:
        self._stopped.wait(seconds)

    def close(self) -> None:
        self._warehouse = None
        self._stack.close()

    def _let_go(self, state: Any) -> None:
        self.close()
        cause = str(state.outcome.exception()).partition("\n")[0]
        log.warning("Trying again in %.1f s: %s", state.next_action.sleep, cause)
