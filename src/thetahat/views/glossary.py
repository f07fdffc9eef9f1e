"""The terms that a report uses, in plain words."""

import re

_TERMS = {
    "std. error": "How much the estimate would typically differ from one sample to the next.",
    "lower": "With upper, the ends of the interval. Intervals made this way hold the truth as often as the level says.",
    "profile": "An interval of all the values that explain the data nearly as well as the estimate does.",
    "rstar": "A profile interval, adjusted to stay accurate in small samples, so its ends may differ a little from "
    "where a profile plot meets its cut-off. The adjustment is the modified likelihood root, r*.",
    "Wald": "The estimate plus or minus a multiple of its standard error. It assumes a symmetric, bell-shaped peak.",
    "t": "An interval from Student's t, which allows for the standard error being an estimate too.",
    "restricted": "The likelihood of the variances once the coefficients are allowed for (REML), or its profile.",
    "exact": "For an interval: one from the estimate's exact distribution. For a row: one that is not censored.",
    "p-value": "For a coefficient, the chance of an estimate this far from 0 if it were truly 0. For a test, the "
    "chance of a misfit this large if the model were right. Below 0.05 is commonly taken for evidence.",
    "log-likelihood": "How probable the model makes these data, on a log scale. It serves only to compare models.",
    "AIC": "A score for comparing models of the same data, which charges for each parameter. Lower is better. "
    "AICc charges more in small samples, and BIC in large ones.",
    "behind": "A family's AICc less the lowest. Under 2 is close to a tie, and over 10 is a clear loss.",
    "quantile": "The value that a given share of the population lies at or below. Quantile 0.5 is the median.",
    "residual": "A row's place in its fitted distribution, on a normal scale. About 95% should lie between -2 and 2.",
    "centiles": "The values that given percentages of the rows should lie below: 90% lie between centiles 5 and 95.",
    "pulls": "How far each bin's count is from the fitted one, in standard deviations.",
    "Anderson-Darling": "The distance from the data to the fitted distribution, with most weight on the tails.",
    "Kolmogorov-Smirnov": "The widest gap between the share of the data below a value and the fitted share.",
    "chi-square": "Compares how many rows fall in each of a few ranges with how many the fit expects.",
    "information matrix": "Compares two measures of the estimates' precision, which agree if the model is right.",
    "trend along": "Looks for residuals that rise, fall or curve along a column, as when a line misses a bend.",
    "spread along": "Looks for residuals that fan out or narrow along a column.",
    "autocorrelation": "Looks for a pattern from one row to the next that the model has not explained.",
}


def explained(text: str) -> dict[str, str]:
    """The terms that occur in the text, with their meanings."""
    text = text.replace("[T.", "[")  # that marks a factor's level
    return {term: meaning for term, meaning in _TERMS.items() if re.search(rf"(?i)\b{re.escape(term)}\b", text)}
