"""Numbers written to the digits that their error supports."""

from decimal import Context, Decimal

DIGITS = Context(prec=15)  # all that a double holds
EXACT = Context(prec=1000)


def number(value: float, error: float | None = None, sign: str = "") -> str:
    """`value` down to the second digit of `error`, or to three digits. `sign` is "+" to mark gains."""
    exact = DIGITS.create_decimal(value)
    place = _leading(error, 2) - 1 if error else _leading(value, 3) - 2
    place = max(place, exact.adjusted() - DIGITS.prec + 1) if value else place
    rounded = exact.quantize(Decimal(f"1e{place}"), context=EXACT)
    if not rounded:
        return format(abs(rounded), "f") if error and -7 < place < 0 else "0"
    if rounded.adjusted() >= 12 or (place <= -7 and rounded.adjusted() < -3):
        return format(rounded, f"{sign}e").replace("e+", "e")
    return format(rounded, f"{sign},f")


def bound(value: float, error: float | None, sign: str = "+") -> str:
    """An interval's end. It never rounds to zero, since its side of zero decides the verdict."""
    text = number(value, error, sign)
    return text if text.strip("0.") else number(value, abs(value) * 10, sign)


def tick(value: float) -> str:
    """A round value on an axis, kept short."""
    if 1e4 <= abs(value) < 1e12:
        thousands = _leading(value, 2) // 3
        return f"{value / 1000**thousands:.3g}{' kMBT'[thousands]}"
    mantissa, _, power = f"{value:.1e}".partition("e")
    return f"{value:,.6g}" if -5 < int(power) < 4 else f"{mantissa.removesuffix('.0')}e{int(power)}"


def percent(fraction: float, digits: int = 0) -> str:
    return f"{fraction:z,.{digits}%}"


def share(fraction: float) -> str:
    """A fraction that someone chose, in percent and with all its digits."""
    return f"{100 * fraction:g}%"


def percentile(quantile: float) -> str:
    rank = f"{100 * quantile:g}"
    ending = "th" if rank[-2:-1] == "1" else {"1": "st", "2": "nd", "3": "rd"}.get(rank[-1], "th")
    return "median" if rank == "50" else f"{rank}{ending} percentile"


def probability(p_value: float, threshold: float) -> str:
    """Two digits, or as many more as keep a p-value on its own side of `threshold`."""
    floor = min(threshold, 0.001)
    if p_value < floor:
        return f"<{floor:g}"
    texts = (f"{p_value:#.{digits}g}" for digits in range(2, 18))
    return next(text for text in texts if (float(text) < threshold) == (p_value < threshold))


def p_is(p_value: float, threshold: float) -> str:
    text = probability(p_value, threshold)
    return f"p < {text[1:]}" if text.startswith("<") else f"p = {text}"


def _leading(value: float, digits: int) -> int:
    """The power of ten of the first digit, once `value` is rounded to `digits`."""
    return int(f"{value:.{digits - 1}e}".partition("e")[2])
