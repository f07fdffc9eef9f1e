"""Runs the benchmarks beside their peers and prints Markdown tables.

    python benchmarks/run.py                       everything
    python benchmarks/run.py regression            one suite
    python benchmarks/run.py families weibull 200  the jobs whose suite and name hold all these words

A suite is a module here with JOBS: {name: function that makes the data and returns a Race or a Check}.
"""

import argparse
import importlib
import os
import platform

from harness import CHECK_HEADER, HEADER, LONGEST, PATIENCE, Check

import thetahat as th

SUITES = ["core", "families", "regression", "inference", "groups", "structure", "terms", "printed", "calls"]


def run_suite(suite, words):
    jobs = importlib.import_module(suite).JOBS
    chosen = [name for name in jobs if all(word in name.lower() for word in words)]
    if chosen:
        print(f"\n## {suite.capitalize()}")
    header = None
    for name in chosen:
        job = jobs[name]()
        if header != (header := CHECK_HEADER if isinstance(job, Check) else HEADER):
            print(f"\n{header}")
        print(job.row(name), flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("words", nargs="*", type=str.lower)
    words = parser.parse_args().words
    print(
        f"thetahat {th.__version__}, Python {platform.python_version()}, {os.cpu_count()} cores.\n"
        f'"More than" marks a peer that was stopped, after at least {PATIENCE:g} times what the target asks or at '
        f"{LONGEST:g} s.\nThe last column sets our log-likelihood against the highest of the peers that finished."
    )
    for suite in [suite for suite in SUITES if suite in words] or SUITES:
        run_suite(suite, [word for word in words if word not in SUITES])


if __name__ == "__main__":
    main()
