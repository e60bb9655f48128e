"""Runs each case in a process of its own, and prints a Markdown table. Exits with 1 if any is unexpected."""

import argparse
import os
import re
import resource
import signal
import subprocess
import sys
import tempfile
import time

import cuped_sql as cs
from benchmarks.stress.cases import CASES

MEMORY = 4 * 2**30  # of address space, which is never less than what is resident
SECONDS = 300
THREADS = {"OPENBLAS_NUM_THREADS": "2", "MALLOC_ARENA_MAX": "2"}  # each thread reserves address space


def run_here(name):
    """Prints the outcome, and on a second line what there is to say about it."""
    resource.setrlimit(resource.RLIMIT_AS, (MEMORY, MEMORY))
    signal.alarm(SECONDS)
    try:
        print(f"finished\n{CASES[name].run()}")
    except cs.CupedError as error:
        message = " ".join(str(error).split())
        print(f"{'out of memory' if 'out of memory' in message.lower() else 'refused'}\n{message}")


def run_apart(name):
    """The outcome, its detail, the seconds and the peak resident MB."""
    with tempfile.TemporaryDirectory() as scratch, tempfile.TemporaryFile("w+") as output:
        command = [sys.executable, "-m", "benchmarks.stress", "--here", name]
        start = time.perf_counter()
        environment = os.environ | THREADS | {"TMPDIR": scratch}
        child = subprocess.Popen(command, stdout=output, stderr=output, env=environment)
        _, status, usage = os.wait4(child.pid, 0)
        seconds = time.perf_counter() - start
        output.seek(0)
        lines = ["", "", *output.read().splitlines()]
    peak = usage.ru_maxrss / (1e6 if sys.platform == "darwin" else 1e3)
    if os.waitstatus_to_exitcode(status) == -signal.SIGALRM:
        return "out of time", "", seconds, peak
    return "crashed" if status else lines[-2], lines[-1], seconds, peak


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    picks = "a regular expression that picks cases. The default leaves out those named slow"
    parser.add_argument("pattern", nargs="?", default="^(?!slow)", help=picks)
    parser.add_argument("--here", metavar="NAME", help="run this one case, in this process")
    parser.add_argument("--details", action="store_true", help="add each case's message or size")
    options = parser.parse_args()
    if options.here:
        return run_here(options.here)
    if not (names := [name for name in CASES if re.search(options.pattern, name)]):
        parser.error(f'no case matches "{options.pattern}". benchmarks/stress/cases.py names them.')
    print("| Case | Outcome | Seconds | Peak, MB |\n|---|---|--:|--:|")
    unexpected = 0
    for name in names:
        outcome, detail, seconds, peak = run_apart(name)
        if outcome != CASES[name].outcome or CASES[name].says not in detail:
            outcome, unexpected = f"**{outcome}**: {detail}", unexpected + 1
        elif options.details:
            outcome = f"{outcome}: {detail}"
        print(f"| {name} | {outcome} | {seconds:.1f} | {peak:,.0f} |", flush=True)
    return 1 if unexpected else 0


if __name__ == "__main__":
    sys.exit(main())
