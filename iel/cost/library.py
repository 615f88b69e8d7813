"""The model library: takes measurements, and predicts time and power."""

import os
import uuid
from collections.abc import Iterable, Sequence
from pathlib import Path
from statistics import median

import msgspec
import platformdirs

from iel.cost.records import Measurement, Prediction, Query

__all__ = ["Library", "Measurement", "Prediction", "Query"]


class Library:
    def __init__(self, folder: Path | None = None) -> None:
        self.folder = folder or Path(
            os.environ.get("IEL_MODELS") or platformdirs.user_cache_path("iel") / "models"
        )
        self._pairs: dict[tuple[str, str], list[Measurement]] = {}
        self._unsaved: list[Measurement] = []
        for path in sorted(self.folder.glob("*.rows.json")):
            self.add(msgspec.json.decode(path.read_bytes(), type=list[Measurement]))
        self._unsaved.clear()

    def add(self, measurements: Iterable[Measurement]) -> None:
        for row in measurements:
            self._pairs.setdefault((row.subject, row.device), []).append(row)
            self._unsaved.append(row)

    def predict(self, queries: Sequence[Query]) -> list[Prediction | None]:
        return [self._predict(query) for query in queries]

    def _predict(self, query: Query) -> Prediction | None:
        rows = self._pairs.get((query.subject, query.device))
        if not rows:
            return None
        items = query.features.get("items", 1) or 1
        seconds = median(row.seconds * items / (row.features.get("items") or items) for row in rows[-3:])
        return Prediction(seconds, rows[-1].watts, len(rows))

    def save(self) -> None:
        if self._unsaved:
            self.folder.mkdir(parents=True, exist_ok=True)
            draft = self.folder / f"{uuid.uuid4().hex}.draft"
            draft.write_bytes(msgspec.json.encode(self._unsaved))
            draft.rename(draft.with_suffix(".rows.json"))
            self._unsaved.clear()
