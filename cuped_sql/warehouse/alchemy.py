"""What the engines reached through SQLAlchemy share: the URL, connecting, and keeping its secrets."""

import re
from collections.abc import Callable
from contextlib import ExitStack

import sqlalchemy as sa

from cuped_sql.errors import SpecError, TransientError, WarehouseError

Target = sa.URL | sa.Engine | sa.Connection
SECRET = re.compile(r"pass|pwd|token|secret|private_key$", re.I)


def scrub(text: str, url: sa.URL) -> str:
    secrets = [url.password, *(value for key, value in url.query.items() if SECRET.search(key))]
    for secret in filter(None, secrets):
        text = text.replace(str(secret), "***")
    return text.strip()


def parse_url(url: str | sa.URL) -> sa.URL:
    try:
        parsed = sa.make_url(url)
    except (sa.exc.ArgumentError, ValueError):
        form = "Write it as postgresql://user:password@host/database or duckdb:///file.duckdb"
        raise SpecError(f"The connection URL cannot be read. {form}.") from None
    # The rest of a password would be taken for the host, the database or an option, which errors echo.
    if "@" in f"{parsed.host}{parsed.database}" or re.search(r"://[^:]*:.*@.*\?[^=]*@", str(url)):
        raise SpecError("The connection URL has a stray @. In a password, write @ as %40 and / as %2F.")
    return parsed


def open_connection(
    target: Target, stack: ExitStack, is_transient: Callable[[Exception], bool]
) -> sa.Connection:
    """`is_transient` says whether the driver's failure to connect is worth a retry."""
    url = target if isinstance(target, sa.URL) else target.engine.url
    try:
        if isinstance(target, sa.URL):
            target = sa.create_engine(url, poolclass=sa.NullPool)
            stack.callback(target.dispose)
        connection = stack.enter_context(target.connect()) if isinstance(target, sa.Engine) else target
        _ = connection.connection  # reopens one that was lost, unless a transaction was lost with it
        return connection
    except sa.exc.NoSuchModuleError as error:
        raise ImportError(error) from None
    except sa.exc.ArgumentError as error:
        raise SpecError(f"The connection URL is refused: {scrub(str(error), url)}") from None
    except (sa.exc.SQLAlchemyError, OSError, TypeError, ValueError) as error:  # as for a bad key file
        cause = getattr(error, "orig", error)
        raise (TransientError if is_transient(cause) else WarehouseError)(
            f"Cannot connect to {url.set(query={})}: {scrub(str(cause), url)}\nCheck the host and the login."
        ) from None
