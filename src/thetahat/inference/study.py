"""Repeated sampling from a known truth: how an estimator and its intervals really behave."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass
from statistics import NormalDist
from typing import Any

import numpy as np

from thetahat.compute.rowsum import Derivatives
from thetahat.engine.graph import lift
from thetahat.engine.solver import PEAK, climb
from thetahat.estimation.batch import Peaks
from thetahat.estimation.candidate import inverse
from thetahat.estimation.estimate import checked_values
from thetahat.estimation.fitted import Fitted
from thetahat.estimation.search import maximise
from thetahat.families.family import Family, as_family, given_values
from thetahat.inference import information
from thetahat.inference import targets as target_of
from thetahat.inference.confidence.profile import Profiles
from thetahat.inference.confidence.rstar import modifier_for
from thetahat.inference.intervals import intervals, tail_area
from thetahat.inference.prediction import quantities
from thetahat.inference.replicates import checked_count, reasons, refits
from thetahat.inference.targets import Targets
from thetahat.likelihood.assembly import single
from thetahat.likelihood.bound import Bound
from thetahat.model.binding import bind, check_response
from thetahat.model.simulation import copies
from thetahat.spec.errors import ModelError, ThetahatError, listing
from thetahat.spec.inputs import CENSORING
from thetahat.spec.joint_domains import SUM_TOLERANCE
from thetahat.spec.types import Floats, Ints
from thetahat.tables.table import as_table

_POPULATION = 200_000


@dataclass(frozen=True)
class Design:
    """What a study draws, and what it looks at."""

    model: Any
    truth: Any
    source: Family | None
    data: Any
    censor_at: Any
    quantile: float | None
    level: float


@dataclass(frozen=True)
class Outcome:
    """For one sample size. Arrays are replicates x quantities, or one value per quantity."""

    labels: list[str]
    truth: Floats
    estimates: Floats
    moments: Floats
    bound: Floats
    coverage: dict[str, Floats]
    failed: Counter[str]


class _Sampler:
    """Draws batches of data sets of one size."""

    def __init__(self, design: Design, rows: int) -> None:
        self.design, self.binding = design, bind(design.model, np.ones(rows), design.data)
        if (
            self.binding.levels
            or "y" not in self.binding.rows.columns
            or self.binding.family.traits.dependence
            or self.binding.arguments.latent
        ):
            raise ModelError("A study takes a family of single numbers with independent rows.")
        self.natural = single(self.binding, natural=True)
        if design.source is None:
            given = checked_values(self.natural.space, design.truth or {}, "truth")
            if absent := [name for name in self.natural.space.names if name not in given]:
                raise ModelError(f"Give the true value of {listing(absent)} in truth=.")
            self.values = np.array([given[name] for name in self.natural.space.names])
        else:
            self.values = self._pseudo_true(design.source)
        self.point = self.natural.space.point(self.values)
        if not np.allclose(self.natural.space.parameters(self.point[None])[0][0], self.values, atol=SUM_TOLERANCE):
            raise ModelError("True probabilities that make up a whole must add up to 1.")

    def _pseudo_true(self, source: Family) -> Floats:
        """What the fit tends to when the data come from another distribution: its fit to evenly spaced quantiles."""
        if self.design.data is not None or self.design.censor_at is not None or self.design.truth:
            raise ModelError("source= takes the place of truth=, and goes with neither data= nor censor_at=.")
        edges = 0.5 - 0.5 * np.cos(np.linspace(0, np.pi, _POPULATION + 1))  # dense in both tails
        binding = bind(self.design.model, source.ppf(0.5 * (edges[1:] + edges[:-1])), sampling_weights=np.diff(edges))
        check_response(binding)
        objective = single(binding)
        return objective.space.parameters(maximise(objective).point[None])[0][0]

    def __call__(self, rng: np.random.Generator, times: int) -> Bound:
        rows, source, limit = copies(self.binding.rows, False, times), self.design.source, self.design.censor_at
        y = self.natural.drawn(self.point, rows, rng) if source is None else source.rvs(len(rows), rng).astype(float)
        if limit is None:
            return single(self.binding, rows.with_columns({"y": y}))
        limit = limit.rvs(len(rows), rng) if isinstance(limit, Family) else float(limit)
        return single(self.binding, rows.with_columns({"y": np.minimum(y, limit), CENSORING: 1.0 * (y > limit)}))

    def targets(self, objective: Bound) -> list[Targets]:
        found = [target_of.parameters(objective)]
        if self.design.quantile is not None:
            ((label, (graph, ends)),) = quantities(objective, "mean", self.design.quantile).items()
            found.append(target_of.at_rows(label, lift(graph), self.binding.rows.take(np.zeros(1, np.int64)), ends))
        return found


@np.errstate(all="ignore")
def run(design: Design, rows: int, reps: int, seed: int | None, coverage: bool = True) -> Outcome:
    sampler, z = _Sampler(design, checked_count(rows, "n", 1)), NormalDist().inv_cdf(1 - tail_area(design.level))
    natural = sampler.natural
    truth, gradients = map(np.concatenate, zip(*(each.at(natural, sampler.point) for each in sampler.targets(natural))))
    estimates, moments, failed = [], [], Counter[str]()
    hits: dict[str, list[Floats]] = {}
    example = sampler(np.random.default_rng(0), 1)
    near = None if example.geometry.edge_parameters else example.space.point(sampler.values)
    for peaks in refits(natural, sampler, near, reps, seed, f"n = {rows}", errors=coverage):
        failed += reasons(peaks)
        if len(peaks.found):
            values, covered = _cover(sampler, peaks, truth, z if coverage else None)
            estimates.append(values)
            moments.append(_by_moments(sampler, peaks))
            for method, own in covered.items():
                hits.setdefault(method, []).append(own)
    if not estimates:
        raise ModelError(f"None of the {reps:,} data sets of {rows} rows has an estimate: {dict(failed)}.")
    bound = np.full(len(truth), np.nan)
    if design.source is None and not example.geometry.edge_parameters:
        if design.censor_at is None:
            total = information.expected(natural, sampler.point, 0)
        else:
            many = single(
                sampler.binding, sampler(np.random.default_rng(0), max(400_000 // rows, 1)).rows, natural=True
            )
            total = -many.derivatives(np.tile(sampler.point, (len(many.weight), 1)), np.arange(len(many.weight)))[
                2
            ].mean(0)
        bound = ((gradients @ inverse(total, np.zeros(1, bool))) * gradients).sum(1)
    labels = [label for each in sampler.targets(natural) for label in each.labels]
    shares = {method: np.concatenate(own).mean(axis=0) for method, own in hits.items()}
    return Outcome(labels, truth, np.concatenate(estimates), np.concatenate(moments), bound, shares, failed)


def _cover(sampler: _Sampler, peaks: Peaks, truth: Floats, z: float | None) -> tuple[Floats, dict[str, Floats]]:
    """The estimates, and whether each kind of interval holds the truth. With no `z`, just the estimates."""
    objective, found = peaks.objective, peaks.found
    assert isinstance(objective, Bound)
    plain = ~peaks.pinned[found].any(1) & (
        not (
            objective.geometry.nonsmooth_at_data
            or objective.geometry.nonsmooth_elsewhere
            or objective.geometry.edge_parameters
        )
    )
    modifier = modifier_for(peaks) if z and plain.any() else None
    batched = plain & (modifier is not None or not objective.sampling.complete)
    covariances, first, parts = {"wald": peaks.covariances[found]}, 0, list[dict[str, Floats]]()
    if sampler.design.source is not None:
        scores = np.where(peaks.pinned[found, None], 0, objective.unit_scores(peaks.points[found], found)[1])
        covariances["sandwich"] = covariances["wald"] @ (scores.mT @ scores) @ covariances["wald"]
    for position, targets in enumerate(sampler.targets(objective)):
        shape, own = (len(found), len(targets)), truth[first : first + len(targets)]
        first += len(targets)
        which, problems = np.tile(np.arange(len(targets)), len(found)), np.repeat(found, len(targets))
        values, gradients, _ = targets.function(objective, peaks.points[problems], which, problems)
        values = peaks.estimates()[0][found] if targets.are_parameters else values.reshape(shape)
        if z is None:
            parts.append({"estimate": values})
            continue
        gradients = np.where(peaks.pinned[problems], 0, gradients).reshape(*shape, -1)
        part = {"estimate": values, "default": np.zeros(shape), "profile": np.zeros(shape)}
        for method, covariance in covariances.items():
            with np.errstate(all="ignore"):
                part[method] = 1.0 * (abs(values - own) <= z * np.sqrt(((gradients @ covariance) * gradients).sum(2)))
        if batched.any():
            entries = np.repeat(batched, len(targets))
            profiles = Profiles(peaks, targets, which[entries], problems[entries])
            for method, how in (("profile", None), ("default", modifier)):
                ends = [
                    targets.from_line(profiles.reach(np.full(entries.sum(), side * z), how)[0], which[entries])
                    for side in (-1, 1)
                ]
                part[method][batched] = ((ends[0] <= own[which[entries]]) & (own[which[entries]] <= ends[1])).reshape(
                    -1, len(targets)
                )
        for index in np.flatnonzero(~batched):
            one = objective.problem(found[index])
            maximum = peaks.special.get(found[index]) or maximise(one)
            fitted = Fitted(one, maximum)
            for method, name in (("profile", "profile"), ("default", "auto")):
                try:
                    lower, upper, _ = intervals(fitted, sampler.targets(one)[position], sampler.design.level, name)
                    part[method][index] = (lower <= own) & (own <= upper)
                except ThetahatError:  # an interval that cannot be had does not cover
                    part[method][index] = 0
        parts.append(part)
    joined = {name: np.hstack([part[name] for part in parts]) for name in parts[0]}
    return joined.pop("estimate"), joined


def _by_moments(sampler: _Sampler, peaks: Peaks) -> Floats:
    """The estimates that match the mean, and the variance if there are two parameters. NaN where there are none."""
    natural, found, rows = sampler.natural, peaks.found, peaks.objective.rows  # type: ignore[attr-defined]
    family, size = sampler.binding.family.row_family, natural.space.size
    result = np.full((len(found), len(natural.space.names) + (sampler.design.quantile is not None)), np.nan)
    if size > 2 or rows.columns.keys() != {"y"} or rows.designs or not family.traits.complete:
        return result
    y, one = rows.columns["y"].reshape(rows.count, -1)[found], natural.rows.take(np.zeros(1, np.int64))
    mean, variance = family.moments(sampler.binding.params())
    sums = [natural.of(graph, one) for graph in (mean, np.sqrt(lift(variance)))[:size]]
    wanted, scale = np.array([y.mean(1), y.std(1)][:size]).T, y.std(1) + 1e-9 * abs(y.mean(1)) + 1e-300

    def closeness(points: Floats, members: Ints) -> Derivatives:
        values, slopes, _ = (np.stack(part, axis=1) for part in zip(*(each.derivatives(points) for each in sums)))
        gaps, slopes = (wanted[members] - values) / scale[members, None], slopes / scale[members, None, None]
        inside = np.all((points >= natural.space.domains()[0]) & (points <= natural.space.domains()[1]), axis=1)
        return (
            np.where(inside, -0.5 * (gaps * gaps).sum(1), -np.inf),
            (gaps[:, None, :] @ slopes)[:, 0],
            -(slopes.mT @ slopes),
        )

    climbs = climb(
        closeness, np.tile(sampler.point, (len(found), 1)), np.ones(len(found)), natural.space.linked, iterations=60
    )
    solved = (climbs.states == PEAK) & (climbs.values > -1e-9)
    # A climb cannot settle on an end of the domain, as for a coin that always fell heads. The MLE may match there.
    points = np.where(solved[:, None], climbs.points, peaks.estimates()[0][found, :size])
    solved |= closeness(points, np.arange(len(found)))[0] > -1e-9
    if solved.any():
        points, count = points[solved], int(solved.sum())
        columns = [
            each.function(natural, points, np.full(count, k), None)[0]
            for each in sampler.targets(natural)
            for k in range(len(each))
        ]
        result[solved] = np.array(columns).T
    return result


def checked_source(source: Any) -> Family | None:
    if source is None:
        return None
    family = as_family(source).traced()
    given_values(family)
    return family


def rows_in(data: Any) -> int:
    table = as_table(data)
    return len(table.column(table.names[0]).values) if table.names else 0
