"""Runs the macros in sql_templates/ under plain Jinja, with the few names that dbt gives them."""

import re
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from hashlib import md5
from pathlib import Path
from types import SimpleNamespace
from typing import Any, NoReturn

from jinja2 import Environment, FileSystemBytecodeCache, FileSystemLoader
from jinja2.runtime import Context

from cuped_sql.errors import SpecError

_PACKAGE = Path(__file__).parents[1]
# A wheel has the templates and fixtures inside the package; a checkout has them beside it.
ROOT = _PACKAGE if (_PACKAGE / "sql_templates").is_dir() else _PACKAGE.parent
_FOLDER = ROOT / "sql_templates" / "macros"
_DIALECT = "__cuped_dialect"
_DICT_ATTRIBUTES = frozenset(dir(dict))


class _Returned(BaseException):
    """Carries the value of dbt's return() out of a macro."""


def _return(value: object) -> NoReturn:
    raise _Returned(value)


def _refuse(message: str) -> NoReturn:
    raise SpecError(message)


@cache
def _files() -> dict[str, str]:
    """The file that defines each private or dispatched macro, by its name with no leading underscore."""
    return {
        name.removeprefix("_"): path.relative_to(_FOLDER).as_posix()
        for path in _FOLDER.rglob("*.sql")
        for name in re.findall(r"{%-? macro (_\w+|\w+__\w+)", path.read_text(encoding="utf-8"))
    }


@cache
def _defined_in(file: str) -> dict[str, Any]:
    """A template's `module` would leave out the names that start with an underscore."""
    template = _ENVIRONMENT.get_template(file)
    context = template.new_context()
    list(template.root_render_func(context))
    return context.vars


class _Macros:
    """The `cuped_sql` namespace. A file is compiled when one of its macros is first used."""

    def __getattr__(self, name: str) -> Callable[..., Any]:
        bare = name.removeprefix("_")
        if bare not in _files():
            raise AttributeError(name)
        defined = _defined_in(_files()[bare])
        macro = defined.get(f"_{bare}") or defined[bare]

        def call(*args: object, **kwargs: object) -> Any:
            try:
                return macro(*args, **kwargs)
            except _Returned as returned:
                return returned.args[0]

        setattr(self, name, call)
        return call


class _Context(Context):
    def call(self, function: Any, /, *args: Any, _loop_vars: object = None, **kwargs: Any) -> Any:
        # Jinja would look for a wish to be passed the context, which nothing here has, on every call.
        return function(*args, **kwargs)


class _Environment(Environment):
    context_class = _Context

    def getattr(self, obj: Any, attribute: str) -> Any:
        # Jinja tries the attribute first and the key on failure; the exception costs more than a macro.
        if type(obj) is dict and attribute not in _DICT_ATTRIBUTES:
            return obj[attribute] if attribute in obj else self.undefined(obj=obj, name=attribute)
        try:
            return getattr(obj, attribute)
        except AttributeError:
            return super().getattr(obj, attribute)


def _find_dialect(name: str) -> Any:
    """Stands in for dbt's adapter.dispatch."""
    if name == "default" or name + _DIALECT not in _files():
        known = sorted({each.removesuffix(_DIALECT) for each in _files() if _DIALECT in each} - {"default"})
        raise SpecError(f'cuped-sql does not know the dialect "{name}". Choose from {", ".join(known)}.')
    return getattr(macros, name + _DIALECT)


macros = _Macros()
_ENVIRONMENT = _Environment(loader=FileSystemLoader(_FOLDER), extensions=["jinja2.ext.do"], auto_reload=False)
_ENVIRONMENT.globals.update({"cuped_sql": macros, "return": _return, "find_dialect": _find_dialect})
_ENVIRONMENT.globals["local_md5"] = lambda text: md5(text.encode(), usedforsecurity=False).hexdigest()
_ENVIRONMENT.globals["exceptions"] = SimpleNamespace(raise_compiler_error=_refuse)


def keep_compiled() -> None:
    """For short-lived processes: keep the compiled macros in the user's temporary folder, if there is one."""
    with suppress(OSError, RuntimeError):
        _ENVIRONMENT.bytecode_cache = FileSystemBytecodeCache()


class Dialect:
    """One engine's record from dialects/. `dialect.name_of_macro(...)` calls a macro with it."""

    def __init__(self, name: str) -> None:
        self.record: dict[str, Any] = macros.dialect("postgres" if name == "postgresql" else str(name))
        self.name: str = self.record["name"]

    def __getattr__(self, macro: str) -> Callable[..., Any]:
        call = getattr(macros, macro)
        return lambda *args, **kwargs: call(self.record, *args, **kwargs)
