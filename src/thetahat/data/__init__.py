"""The data of `thetahat demo`.

nile.csv holds the yearly flow of the Nile at Aswan from 1871 to 1970, in units of 10^8 cubic metres. It is in the
public domain. This copy comes from statsmodels, which credits G. W. Cobb (1978), "The Problem of the Nile:
Conditional Solution to a Changepoint Problem", Biometrika 65, 243-251.
"""

from pathlib import Path

NILE = Path(__file__).with_name("nile.csv")
