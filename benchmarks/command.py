"""Times the command and the report. Run it as `python benchmarks/command.py`."""

import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import duckdb
import numpy as np
from harness import CHECK_HEADER, Check

READ = "import duckdb, sys; duckdb.read_csv(sys.argv[1]).fetchnumpy()"


def seconds(*arguments, runs=3):
    """The best time of a new Python process, start-up included."""
    times = []
    for _ in range(runs):
        began = time.perf_counter()
        subprocess.run([sys.executable, *map(str, arguments)], check=True, capture_output=True)
        times.append(time.perf_counter() - began)
    return min(times)


def fit(path, *flags, runs=3):
    return seconds("-m", "thetahat", "fit", path, "--column", "hours", *flags, runs=runs)


def lifetimes(folder, rows):
    table = {"unit": np.arange(rows), "hours": 1000 * np.random.default_rng(0).weibull(1.8, rows).round(7) + 0.01}
    path = folder / f"{rows}.csv"
    with duckdb.connect() as database:
        database.register("lifetimes", table)
        database.sql("SELECT unit, round(hours, 4) AS hours FROM lifetimes").write_csv(str(path))
    return path


def checks(folder):
    small, weibull = lifetimes(folder, 300), ("--family", "weibull")
    yield "`thetahat fit --family weibull`, 300 rows", Check(fit(small, *weibull), 1, " s")
    yield "`thetahat fit` with no family, 300 rows", Check(fit(small), 1, " s")

    large = lifetimes(folder, 10**7)
    ours, reading = fit(large, *weibull), seconds("-c", READ, large)
    yield (
        f"Ten million rows ({ours:.2f} s) against DuckDB reading them ({reading:.2f} s)",
        Check(ours / reading, 2, "x"),
    )

    page = folder / "report.html"
    taken = fit(lifetimes(folder, 10**6), *weibull, "--report", page, runs=2)
    yield "The command with `--report`, a million rows", Check(taken, 5, " s")
    yield "The size of that report", Check(page.stat().st_size / 1e6, 10, " MB")


if __name__ == "__main__":
    print(CHECK_HEADER)
    with TemporaryDirectory() as name:
        for label, check in checks(Path(name)):
            print(check.row(label), flush=True)
