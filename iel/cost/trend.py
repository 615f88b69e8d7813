"""The smooth part of every model. It alone speaks outside the measured range, where trees go flat."""

import numpy as np
from msgspec import Struct, structs
from numpy.typing import NDArray

from iel.cost.axes import PER_ITEM_COUNTS, WORK, Axes, Floats

LEAST_NOISE = 0.01  # In log units, so about 1%.
SLOPE_SPREAD = 0.5  # How far an exponent is expected to lie from its presumed value.
OVERHEAD_SPREAD = 20.0  # Wide: the overhead may be all of the time, or none of it.
STARTING_NOISE = 0.1
STEPS = 24


class Trend(Struct, frozen=True):
    """A sum of terms, each a constant times powers of the features."""

    logs: list[float]  # The logarithm of each term's constant.
    powers: list[list[float]]

    def predict(self, points: Floats) -> Floats:
        """The logarithm of the sum."""
        terms = np.array(self.logs) + points @ np.array(self.powers).T
        total: Floats = np.logaddexp.reduce(terms, axis=1)
        return total

    def shifted(self, step: float) -> "Trend":
        return structs.replace(self, logs=[log + step for log in self.logs])


def fit_power_law(points: Floats, logs: Floats, size: int | None, free: Floats | None = None) -> Trend:
    """A fixed overhead plus a power law, by robust Gauss-Newton steps.

    Priors make any number of rows enough: time grows in proportion to the `size` column, and does not
    depend on the others, until the rows say otherwise. Columns where `free` is 0 keep their prior.
    """
    rows, width = points.shape
    centre = points.mean(axis=0)
    varies = np.ptp(points, axis=0) > 1e-9
    if free is not None:
        varies &= free > 0
    powers = _presumed_powers(points, logs, size, varies)
    if not varies.any():
        level = _recent_middle(logs - points @ powers)
        return Trend([level], [powers.tolist()])

    design = np.column_stack([np.ones(rows), (points - centre)[:, varies]])
    fixed = (points - centre)[:, ~varies] @ powers[~varies]
    overhead = logs.min() - 0.7
    above = np.log(np.exp(logs - overhead) - 1) + overhead
    start = np.median(above - (points - centre) @ powers)
    prior = np.concatenate([[overhead, start], powers[varies]])
    precision = np.concatenate([[OVERHEAD_SPREAD**-2, 1e-2], np.full(varies.sum(), SLOPE_SPREAD**-2)])
    theta = prior.copy()
    # Plain least squares come first: a robust fit from a poor start would write off the steepest rows.
    robust = False
    for number in range(STEPS):
        growth = design @ theta[1:] + fixed
        fitted = np.logaddexp(theta[0], growth)
        share = np.exp(growth - fitted)
        residuals = logs - fitted
        noise = _noise(residuals) if robust else STARTING_NOISE
        weights = 1 / (noise**2 + robust * residuals**2 / 6)  # Cauchy: one hiccup does not bend the trend.
        jacobian = np.column_stack([1 - share, design * share[:, None]])
        weighted = jacobian.T * weights
        step = np.linalg.solve(
            weighted @ jacobian + np.diag(precision), weighted @ residuals - precision * (theta - prior)
        )
        theta += step / max(1.0, np.abs(step).max())
        settled = np.abs(jacobian @ step).max() < 0.1 * noise
        if settled and robust:
            break
        robust = robust or settled or number >= STEPS // 2
    powers[varies] = theta[2:]
    return Trend([float(theta[0]), float(theta[1] - centre @ powers)], [[0.0] * width, powers.tolist()])


def _noise(residuals: Floats) -> float:
    """A robust spread. A few rows can be fitted exactly, so they are not believed to be that exact."""
    quartile = 3 * (len(residuals) - 1) // 4
    spread = np.partition(np.abs(residuals), quartile)[quartile]
    return float(max(spread, LEAST_NOISE, 0.1 / len(residuals)))


def _recent_middle(values: Floats) -> float:
    """The median; of two rows it leans to the later, since a first launch pays for cold caches."""
    return float(0.25 * values[0] + 0.75 * values[1] if len(values) == 2 else np.median(values))


def _presumed_powers(points: Floats, logs: Floats, size: int | None, varies: NDArray[np.bool_]) -> Floats:
    powers = np.zeros(points.shape[1])
    if size is not None:
        powers[size] = 1.0
        if varies[size]:
            return powers
    if not varies.any() or np.ptp(logs) < 1e-9:
        return powers
    # No size is named, so take the feature that plainly drives the time. A seed or a label does not.
    centred = points[:, varies] - points[:, varies].mean(axis=0)
    correlations = centred.T @ (logs - logs.mean()) / (centred.std(axis=0) * logs.std() * len(logs))
    best = int(np.abs(correlations).argmax())
    strength = min(correlations[best] ** 2, 0.999)
    significant = len(logs) > 3 and strength * (len(logs) - 2) / (1 - strength) > 25
    if strength > 0.6 and (significant or np.ptp(logs) > 0.4):
        powers[np.flatnonzero(varies)[best]] = np.sign(correlations[best])
    return powers


def fit_sum(points: Floats, logs: Floats, axes: Axes) -> Trend:
    """An overhead plus a cost per byte, per item and per operation. No cost is negative."""
    powers = _sum_terms(axes)
    relative = points @ powers.T - logs[:, None]
    peaks = relative.max(axis=0)
    design = np.exp(relative - peaks)  # Divided by the measurement, so that errors are relative.
    norms = np.linalg.norm(design, axis=0)
    design /= norms
    gram = design.T @ design + 1e-4 * np.eye(len(powers))
    sums = design.sum(axis=0)
    kept = np.arange(len(powers))
    while (costs := np.linalg.solve(gram[np.ix_(kept, kept)], sums[kept])).min() <= 0:
        kept = np.delete(kept, costs.argmin())
    trend = Trend((np.log(costs / norms[kept]) - peaks[kept]).tolist(), powers[kept].tolist())
    return trend.shifted(float(np.median(logs - trend.predict(points))))


def _sum_terms(axes: Axes) -> Floats:
    single = dict(zip(axes.names, np.eye(len(axes.names)), strict=True))
    terms = [np.zeros(len(axes.names))]
    if WORK in single:
        terms += [single[name] for name in ("items", "bytes", WORK) if name in single]
        terms += [single["items"] + single[name] for name in PER_ITEM_COUNTS if name in single]
    else:
        terms += single.values()
        if (size := axes.size_column()) is not None:
            items = single.pop(axes.names[size])
            terms += [items + term for name, term in single.items() if "bytes" not in name]
    return np.array(terms)
