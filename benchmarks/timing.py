"""A job is our call, a peer's and the engine's floor, timed in turn so that they share the machine's mood."""

import gc
import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass, field

HEADER = """\
| Job | cuped-sql, ms | Peer | Peer, ms | Speed-up | Target | Floor, ms |
|---|--:|---|--:|--:|--:|--:|"""

LONG_MS = 4_000


@dataclass
class Job:
    ours: Callable
    peers: dict[str, Callable] = field(default_factory=dict)
    floor: Callable | None = None
    target: float | None = 2
    prepare: Callable = lambda: None
    """Runs, untimed, before each round."""
    note: Callable = str
    """Gives more of what the rounds found, for the job's name."""


def medians(calls, prepare, seconds):
    """Milliseconds. The first round only warms up, unless it is so long that warmth is lost in it."""
    rounds, start = [], time.perf_counter()
    while len(rounds) < 2 or (time.perf_counter() - start < seconds and len(rounds) < 30):
        rounds.append([])
        prepare()
        for call in calls:
            gc.collect()
            begun = time.perf_counter()
            call()
            rounds[-1].append(1000 * (time.perf_counter() - begun))
        if min(rounds[0]) > LONG_MS:
            return rounds[0]
    return [statistics.median(times) for times in zip(*rounds[1:], strict=True)]


def _ms(value):
    return f"{value:,.1f}" if value < 100 else f"{value:,.0f}"


def row(name, job, seconds):
    calls = [job.ours, *job.peers.values(), *filter(None, [job.floor])]
    ours, *others = medians(calls, job.prepare, seconds)
    cells = [
        "; ".join(filter(None, [name, job.note()])),
        _ms(ours),
        "",
        "",
        "",
        "",
        _ms(others.pop()) if job.floor else "",
    ]
    if job.peers:
        fastest, peer = min(zip(others, job.peers, strict=True))
        verdict = (
            f"{job.target:.3g}x{'' if fastest / ours >= job.target else ', missed'}" if job.target else ""
        )
        cells[2:6] = peer, _ms(fastest), f"{fastest / ours:.2f}x", verdict
    return "| " + " | ".join(cells) + " |"
