"""The command's flags."""

import codecs
from argparse import ArgumentParser, ArgumentTypeError, Namespace
from collections.abc import Sequence
from typing import Any

from thetahat import __version__

_SEPARATOR_NAMES = {"tab": "\t", "\\t": "\t", "space": " ", "comma": ",", "semicolon": ";"}
_PAIRS: dict[str, Any] = {"action": "append", "default": [], "metavar": "NAME=VALUE"}


def _probability(text: str) -> float:
    try:
        if 0 < float(text) < 1:
            return float(text)
    except ValueError:
        pass
    raise ArgumentTypeError(f"must be a number between 0 and 1, such as 0.95, not {text!r}")


def _assignment(text: str) -> tuple[str, float | str]:
    name, _, value = (part.strip() for part in text.partition("="))
    if not (name and value):
        raise ArgumentTypeError(f"must be NAME=VALUE, not {text!r}")
    try:
        return name, float(value)
    except ValueError:
        return name, value


def _start(text: str) -> tuple[str, float | str]:
    if isinstance((pair := _assignment(text))[1], str):
        raise ArgumentTypeError(f"must be NAME=NUMBER, not {text!r}")
    return pair


def _separator(text: str) -> str:
    separator = _SEPARATOR_NAMES.get(text.lower(), text)
    if len(separator.encode()) != 1 or separator in '"\r\n':
        raise ArgumentTypeError(f"must be one character, 'tab' or 'space', not {text!r}")
    return separator


def _encoding(text: str) -> str:
    try:
        "".encode(text)
        return codecs.lookup(text).name
    except LookupError:
        raise ArgumentTypeError(f"there is no encoding {text!r}; try cp1252, latin-1 or utf-16") from None


def _model_flags(parser: ArgumentParser) -> None:
    add = parser.add_argument_group("the model").add_argument
    add("-c", "--column", help="the column to fit; not needed if only one holds numbers")
    add("-f", "--family", help="one of `thetahat families`, or cox; without it, the best of those that suit the data")
    add("--continuous", action="store_true", help="without --family: whole numbers are measurements, not counts")
    add("--formula", help="'y ~ x + s(z) + (1 | g)', or its right side with --column, for the main parameter")
    add("--fix", type=_assignment, **_PAIRS, help="give a parameter as a number, a column or a '~ formula'; repeatable")
    add("--start", type=_start, **_PAIRS, help="a value from which the search also starts; repeatable")
    add("--event", metavar="COLUMN", help="1 where the value was observed, 0 where the true one is larger")
    add("--lower", metavar="COLUMN", help="each value is above this; an empty cell is an open end")
    add("--upper", metavar="COLUMN", help="each value is at most this; an empty cell is an open end")
    add("--entry", metavar="COLUMN", help="a row is in the data only because its value passed this")
    add("--strata", metavar="COLUMN", help="with --family cox: each label in it has its own baseline")
    add("--weights", metavar="COLUMN", help="how many times each row occurs")
    add("--levels", nargs="+", metavar="LABEL", help="of an Ordinal or Categorical response, from the lowest")
    add("--zero-inflated", action="store_true", help="give zero an extra probability of its own")


def _structure_flags(parser: ArgumentParser) -> None:
    section = parser.add_argument_group("mixtures, and rows that depend on each other")
    one = section.add_mutually_exclusive_group().add_argument
    one("--components", type=int, metavar="K", help="a mixture of K of the family")
    one("--states", type=int, metavar="K", help="a hidden Markov model with K states of the family")
    one("--arma", type=int, nargs=2, metavar=("P", "Q"), help="a series with ARMA(P, Q) errors")
    one("--arima", type=int, nargs=3, metavar=("P", "D", "Q"), help="the same, after differencing D times")
    one("--garch", type=int, nargs=2, metavar=("P", "Q"), help="a series of GARCH(P, Q) variance, with any --family")
    one("--local-level", action="store_true", help="a series whose level wanders, seen with noise")
    one("--structural", action="store_true", default=None, help="the same, with any --slope and --season")
    one("--group", metavar="COLUMN", help="a mixed model, with random effects for each label in this column")
    add = section.add_argument
    add("--seasonal", type=int, nargs=4, metavar=("P", "D", "Q", "S"), help="with --arima: a season of S rows")
    add("--asymmetric", action="store_true", default=None, help="with --garch: falls and rises act differently")
    add("--slope", action="store_true", default=None, help="with --structural: a slope that wanders")
    add("--season", type=int, metavar="S", help="with --structural: a pattern of S rows that wanders")
    add("--sequence", metavar="COLUMN", help="with --states: which separate series each row belongs to")
    add("--random", metavar="FORMULA", help="with --group: the effects, such as '~ 1 + x' (default '~ 1')")
    add("--nodes", type=int, metavar="N", help="for random effects: quadrature nodes; 1 is Laplace's approximation")
    add("--reml", action="store_true", help="maximise the restricted likelihood")


def _file_flags(parser: ArgumentParser) -> None:
    add = parser.add_argument_group("a file that can be read in more than one way").add_argument
    add("--sheet", help="the sheet of an Excel workbook")
    add("--header-row", type=int, metavar="N", help="the row that names the columns, from 1; 0 if there is none")
    add("--separator", type=_separator, help="what parts the cells: a character, 'tab' or 'space'")
    add("--decimal", choices=(".", ","), metavar="MARK", help="the decimal mark: a point or a comma")
    add("--encoding", type=_encoding, help="of a text file, if it is not UTF-8, UTF-16 or Windows-1252")
    add("--totals", choices=("drop", "keep"), help="what to do with a row that looks like a total")


def _result_flags(parser: ArgumentParser) -> None:
    add = parser.add_argument_group("the result").add_argument
    add("--level", type=_probability, default=0.95, help="of the intervals (default 0.95)")
    add(
        "--quantile",
        type=_probability,
        action="extend",
        nargs="+",
        default=[],
        metavar="Q",
        help="also estimate these quantiles, such as 0.1 or 0.99",
    )
    add("--ratios", action="store_true", help="also give the coefficients as odds, rate, time or hazard ratios")
    add(
        "--means", nargs="+", default=[], metavar="COLUMN", help="also give the mean at each level, and the differences"
    )
    add("--anova", action="store_true", help="also test each term of the formula")
    add(
        "--at",
        type=lambda text: (_assignment(text)[0], text.partition("=")[2].strip()),
        action="append",
        default=[],
        metavar="COLUMN=VALUE",
        help="where to take the quantiles or means of a model that uses columns; may be repeated",
    )
    add("--json", action="store_true", help="print JSON in place of text")
    add("--out", metavar="FILE", help="write the table to a .csv, .tsv, .xlsx or .parquet file")
    add("--save", metavar="MODEL.json", help="write the fitted model, with no rows, for `thetahat predict`")
    add("--report", metavar="PAGE.html", help="write a page with the verdict, estimates, plots and checks")


def build_parser() -> ArgumentParser:
    parser = ArgumentParser(
        prog="thetahat",
        description="Maximum likelihood fits of the data in a file. Try `thetahat demo`.",
        epilog="Exit codes: 0 done, 2 bad input, 3 no estimate exists, 1 anything else.",
    )
    parser.add_argument("--version", action="version", version=f"thetahat {__version__}")
    commands: Any = parser.add_subparsers(dest="command", metavar="COMMAND")

    def command(name: str, purpose: str) -> Any:
        return commands.add_parser(name, help=purpose, description=f"{purpose[0].upper()}{purpose[1:]}.")

    formats = "CSV, TSV, a list of numbers, Excel or Parquet, gzipped or not; - is standard input"
    fit = command("fit", "fit a model to a file")
    fit.add_argument("file", metavar="FILE", help=f"{formats}. Or a folder of Parquet files")
    fit.add_argument("--by", metavar="COLUMN", help="fit each group of rows on its own")
    fit.add_argument("--scheduler", metavar="ADDRESS", help="fit Parquet on a Dask cluster, as in tcp://HOST:8786")
    _model_flags(fit)
    _structure_flags(fit)
    _result_flags(fit)
    _file_flags(fit)

    predict = command("predict", "predict the rows of a file from a saved model")
    add = predict.add_argument
    add("model", metavar="MODEL.json", help="written by `thetahat fit --save`, or by fit.save()")
    add("file", metavar="FILE", nargs="?", help=f"{formats}. A series that uses no columns needs none")
    add("--what", default="mean", help="the mean (default), the variance, or a parameter by name")
    add("--quantile", type=_probability, metavar="Q", help="predict this quantile")
    add("--steps", type=int, metavar="N", help="for a series without FILE: how many rows to forecast")
    add("--level", type=_probability, default=0.95, help="of the intervals (default 0.95)")
    add("--out", metavar="FILE", help="write a .csv, .tsv, .xlsx or .parquet file, in place of printing CSV")
    _file_flags(predict)

    explore = command("explore", "open a page on which sliders move along the likelihood")
    explore.add_argument("file", metavar="FILE", nargs="?", help=f"{formats}. Without one, worked examples")
    explore.add_argument("--parameters", nargs="+", default=[], metavar="NAME", help="the one or two to move")
    explore.add_argument("--out", metavar="PAGE.html", help="write the page here and do not open it")
    explore.set_defaults(by=None)
    _model_flags(explore)
    _structure_flags(explore)
    _file_flags(explore)

    demo = command("demo", "fit a century of Nile flows")
    demo.add_argument("--report", metavar="PAGE.html", help="also write a page with plots and checks")
    command("families", "list the families")
    return parser


def parse(arguments: Sequence[str]) -> Namespace:
    parser = build_parser()
    options = parser.parse_args(arguments or ["--help"])
    options.typed = list(arguments)
    return options
