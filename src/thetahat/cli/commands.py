"""The subcommands. Each loads what it needs only when it runs, because start-up is most of a small fit's time."""

from __future__ import annotations

import sys
from argparse import Namespace
from collections.abc import Callable
from pathlib import Path
from tempfile import mkdtemp

from thetahat.cli.output import check_targets, note
from thetahat.families.family import REGISTRY
from thetahat.spec.errors import ModelError
from thetahat.tables.files.writing import encoder


def fit(options: Namespace) -> None:
    from thetahat.cli.fitting import run_fit
    from thetahat.cli.groups import run_groups
    from thetahat.cli.request import read_request

    if options.by and options.report:
        raise ModelError("--report is for one fit. With --by, write the table with --out.")
    if options.by and options.save:
        raise ModelError("--save is for one fit. With --by, write the table with --out.")
    if options.by and (options.ratios or options.means or options.anova):
        raise ModelError("--ratios, --means and --anova are for one fit, and do not go with --by.")
    if options.at and (options.by or not (options.quantile or options.means)):
        raise ModelError("--at says where to take --quantile or --means, and does not go with --by.")
    if options.out is not None:
        encoder(options.out)
    check_targets(options.file, options.out, options.report, options.save)
    run = run_groups if options.by else run_fit
    if options.scheduler is None and (options.file == "-" or not Path(options.file).is_dir()):
        return run(read_request(options))
    from thetahat.cli.cluster import open_folder

    with open_folder(options) as folder:
        run(read_request(options, folder))


def predict(options: Namespace) -> None:
    from thetahat.cli.predicting import run_predict

    if options.out is not None:
        encoder(options.out)
    for source in (options.file, options.model):
        check_targets(source, options.out)
    run_predict(options)


def explore(options: Namespace) -> None:
    from thetahat.cli.fitting import fit_request
    from thetahat.cli.request import read_request
    from thetahat.views.explorer.build import explorer
    from thetahat.views.explorer.examples import worked_examples

    check_targets(options.file, options.out)
    if options.file not in (None, "-") and Path(options.file).is_dir():
        raise ModelError("The explorer needs its rows in memory, so give it one file and not a folder.")
    if options.file is not None:
        page = explorer(fit_request(read_request(options))[0], options.parameters)
    elif options.family or options.column or options.formula or options.parameters:
        raise ModelError("Give a FILE to explore, or no model for the worked examples.")
    else:
        page = worked_examples()
    path = page.save(options.out or Path(mkdtemp(prefix="thetahat-"), "explorer.html"))
    print(path)
    if options.out is None and sys.stdout.isatty():
        import webbrowser

        if not webbrowser.open(path.as_uri()):
            note("No browser was found. Open that file in one.")


def demo(options: Namespace) -> None:
    from thetahat.cli.demo import run_demo

    check_targets(None, options.report)
    run_demo(options.report)


def families(options: Namespace) -> None:
    kinds: dict[str, list[str]] = {"Continuous": [], "Discrete": []}
    for _, family in sorted(REGISTRY.items()):
        first_sentence = " ".join((family.__doc__ or family.__name__).split()).split(". ")[0].rstrip(".")
        kinds["Discrete" if family.traits.discrete else "Continuous"].append(f"  {first_sentence}")
    print(*("\n".join([title, *lines]) for title, lines in kinds.items()), sep="\n\n")


COMMANDS: dict[str, Callable[[Namespace], None]] = {
    "fit": fit,
    "predict": predict,
    "explore": explore,
    "demo": demo,
    "families": families,
}
