"""Lengths of time, as users write and read them."""

import re

_NUMBER = r" *(\d+(?:\.\d*)?|\.\d+) *"
DURATION = re.compile("".join(f"(?:{_NUMBER}{unit})?" for unit in ("d", "h", "m(?:in)?", "s", "ms")))
UNIT_SECONDS = (86400, 3600, 60, 1, 0.001)


def read_seconds(value: object) -> float | None:
    """The seconds in a number or in a text such as "1h30m", or None if it is neither."""
    if isinstance(value, str) and value and (found := DURATION.fullmatch(value.lower())):
        value = sum(
            float(number or 0) * unit for number, unit in zip(found.groups(), UNIT_SECONDS, strict=True)
        )
    if isinstance(value, int | float) and not isinstance(value, bool) and 0 <= value < 1e300:
        return float(value)
    return None


def show_seconds(seconds: float) -> str:
    if seconds < 0.001:
        return f"{max(seconds, 0) * 1e6:.0f} us"
    if seconds < 0.9995:
        return f"{seconds * 1000:.3g} ms"
    if seconds < 59.95:
        return f"{seconds:.3g} s"
    minutes, rest = divmod(round(seconds), 60)
    return f"{minutes}m{rest:02}s" if minutes < 60 else f"{minutes // 60}h{minutes % 60:02}m"


def read_walltime(text: str) -> float | None:
    """Also as batch systems write it, or as bare seconds."""
    if found := re.fullmatch(r"(?:(\d{1,6})-)?(\d{1,9}):(\d\d):(\d\d)", text):
        return sum(
            int(part or 0) * unit for part, unit in zip(found.groups(), (86400, 3600, 60, 1), strict=True)
        )
    return read_seconds(float(text) if re.fullmatch(r"\d+\.?\d*", text) else text)
