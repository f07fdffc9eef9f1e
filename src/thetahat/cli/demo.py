"""`thetahat demo`: a fit, a check that finds a flaw in it, and a better fit."""

import numpy as np

import thetahat as th
from thetahat.cli.output import note
from thetahat.data import NILE


def run_demo(report: str | None) -> None:
    year, volume = np.loadtxt(NILE, delimiter=",", skiprows=1, unpack=True)
    data = {"year": year, "volume": volume, "after": year > 1898}
    print("The yearly flow of the Nile at Aswan, 1871-1970, in 10^8 cubic metres (Cobb 1978, through statsmodels).")

    steady = th.fit(th.Normal(), "volume", data)
    print('\n>>> fit = th.fit(th.Normal(), "volume", data)', steady.summary(), sep="\n")
    print("\n>>> fit.check().verdict", steady.check().verdict, sep="\n", flush=True)

    step = th.fit(th.Normal(), "volume ~ after", data)
    print("\nThe flow fell after 1898, so let the mean change there.")
    print('\n>>> fit = th.fit(th.Normal(), "volume ~ after", data)', step.summary(), sep="\n")
    print("\n>>> fit.check().verdict", step.check().verdict, sep="\n")

    dry = step.quantile(0.05, at={"after": True})
    lower, upper = dry.conf_int()
    print('\n>>> fit.quantile(0.05, at={"after": True})')
    print(f"One year in twenty then brings less than {dry.value:.0f} (95% interval {lower:.0f} to {upper:.0f}).")
    print("\nNext: `thetahat fit YOUR_FILE`, or `thetahat explore` to see how the likelihood works.")
    if report:
        step.report(report)
        note(f"Wrote {report}.")
