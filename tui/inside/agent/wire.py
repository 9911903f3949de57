"""The frames that the supervisor and the agent exchange."""

import json
import os
import struct
from typing import Any, Dict, Iterator, NamedTuple

MESSAGE = 1
OUTPUT = 2
LARGEST_PAYLOAD = 32 << 20

_MAGIC = b"Sk"
_HEADER = struct.Struct("!2sBQI")

Message = Dict[str, Any]


class GarbledError(Exception):
    """The bytes are not frames. The link is dropped and opened again."""


class Frame(NamedTuple):
    kind: int
    # Zero for a frame that is not sent again after a link breaks.
    number: int
    payload: bytes

    def encode(self) -> bytes:
        return _HEADER.pack(_MAGIC, self.kind, self.number, len(self.payload)) + self.payload

    def message(self) -> Message:
        try:
            message = json.loads(os.fsdecode(self.payload))
        except (ValueError, RecursionError):
            raise GarbledError("a message is not JSON") from None
        if not isinstance(message, dict) or not isinstance(message.get("type"), str):
            raise GarbledError("a message has no type")
        return message


def payload_of(message: Message) -> bytes:
    """Text travels as file-system bytes, so that paths survive any pair of locales."""
    return os.fsencode(json.dumps(message, ensure_ascii=False, separators=(",", ":")))


def encode(message: Message) -> bytes:
    return Frame(MESSAGE, 0, payload_of(message)).encode()


class Decoder:
    def __init__(self) -> None:
        self._buffer = bytearray()

    def feed(self, data: bytes) -> Iterator[Frame]:
        buffer = self._buffer
        buffer += data
        while len(buffer) >= _HEADER.size:
            magic, kind, number, size = _HEADER.unpack_from(buffer)
            if magic != _MAGIC or kind not in (MESSAGE, OUTPUT) or size > LARGEST_PAYLOAD:
                raise GarbledError("a frame has no valid header")
            end = _HEADER.size + size
            if len(buffer) < end:
                return
            payload = bytes(buffer[_HEADER.size : end])
            del buffer[:end]
            yield Frame(kind, number, payload)
