"""Turns features into a matrix on a logarithmic scale, where sizes that multiply become sums."""

from collections.abc import Mapping, Sequence

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Features = Mapping[str, float]

PER_ITEM_COUNTS = ("comp", "rational", "mem", "localmem", "atomic")
WORK = "(work)"  # Work items times their operations. It is derived here, and never stored with a row.
LARGEST = 1e100


class Axes(Struct, frozen=True):
    """The features that a model knows, and the range in which it saw each."""

    names: list[str]
    usual: list[float]  # Stands in for a feature that a query lacks.
    units: list[float]  # Well above its unit, a feature's scale is logarithmic; zero and below still fit.
    low: list[float]
    high: list[float]

    @classmethod
    def of(cls, rows: Sequence[Features], *, arguments: bool) -> "Axes":
        """Without `arguments`, leave out `arg_*`, which mean different things to different subjects."""
        names = sorted({name for row in rows for name in row if arguments or not is_argument(name)} - {WORK})
        raw = _matrix(rows, names)
        usual = (np.nanmedian if np.isnan(raw).any() else np.median)(raw, axis=0).tolist()
        if "items" in names and any(name in names for name in PER_ITEM_COUNTS):
            names.append(WORK)
            usual.append(0.0)
            raw = np.column_stack([raw, np.zeros(len(raw))])
        raw = _complete(raw, names, usual)
        smallest = np.where(raw == 0, LARGEST, np.abs(raw)).min(axis=0).clip(1 / LARGEST, None)
        units = np.where((raw > 0).all(axis=0), smallest / 1000, np.minimum(smallest, 1.0))
        scaled = np.arcsinh(raw / (2 * units))
        return cls(names, usual, units.tolist(), scaled.min(axis=0).tolist(), scaled.max(axis=0).tolist())

    def encode(self, rows: Sequence[Features]) -> Floats:
        raw = _complete(_matrix(rows, self.names), self.names, self.usual)
        return np.asarray(np.arcsinh(raw / (2 * np.array(self.units))))

    def clamp(self, points: Floats, margin: float = 0.0) -> Floats:
        """The nearest points inside the measured range, widened by `margin` of itself."""
        low, high = np.array(self.low), np.array(self.high)
        slack = margin * (high - low)
        return np.clip(points, low - slack, high + slack)

    def size_column(self) -> int | None:
        """The feature that time is presumed to be proportional to, until measurements say otherwise."""
        for ending in (WORK, "items", "bytes"):
            for column, name in enumerate(self.names):
                if name.endswith(ending) and not is_argument(name):
                    return column
        return None


def is_argument(name: str) -> bool:
    return name.startswith("arg_")


def _matrix(rows: Sequence[Features], names: Sequence[str]) -> Floats:
    values = [[row.get(name, np.nan) for name in names] for row in rows]
    return np.array(values, dtype=np.float64).reshape(len(rows), len(names)).clip(-LARGEST, LARGEST)


def _complete(raw: Floats, names: list[str], usual: Sequence[float]) -> Floats:
    raw = np.where(np.isnan(raw), usual, raw)
    if WORK in names:
        counts = [names.index(name) for name in PER_ITEM_COUNTS if name in names]
        raw[:, -1] = (raw[:, names.index("items")] * (1 + raw[:, counts].sum(axis=1))).clip(0, LARGEST)
    return raw
