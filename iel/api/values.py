"""Values as frames: the name of the type, a pickle, and the buffers that the pickle leaves out."""

import pickle
from typing import Any

from iel.transport.messages import Frames

OUT_OF_BAND_BYTES = 4096


def pack(value: Any) -> list[Any]:
    """Large arrays are not copied: the frames share their memory."""
    buffers: list[memoryview] = []

    def keep_in_band(buffer: pickle.PickleBuffer) -> bool:
        view = buffer.raw()
        if len(view) > OUT_OF_BAND_BYTES:
            buffers.append(view)
        return len(view) <= OUT_OF_BAND_BYTES

    name = type(value).__qualname__
    try:
        data = pickle.dumps(value, 5, buffer_callback=keep_in_band)
    except Exception as error:
        raise TypeError(
            f"a value of type {name} cannot travel: {error}. Put bytes, "
            "a NumPy array or something that pickles."
        ) from None
    return [name.encode(), data, *buffers]


def unpack(frames: Frames) -> Any:
    try:
        return pickle.loads(frames[1], buffers=frames[2:])
    except Exception as error:
        name = bytes(frames[0]).decode()
        raise TypeError(
            f"a value of type {name} cannot be read back: {error}. Its class must be importable by the taker."
        ) from error
