"""How a value becomes the words of a command or a shell line."""

from typing import Any

from iel.workflow.template import as_text


def as_words(value: Any) -> list[str]:
    """What a placeholder gives where it is a word by itself: a word for each item of a list."""
    return [as_text(item) for item in value] if isinstance(value, list | tuple) else [as_text(value)]
