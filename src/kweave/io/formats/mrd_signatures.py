"""How MRD streams start. They have no suffix of their own."""

from enum import IntEnum
from pathlib import Path


class Message(IntEnum):
    """The number before each message of a version 1 stream."""

    CONFIG_FILE = 1
    CONFIG_TEXT = 2
    HEADER = 3
    CLOSE = 4
    TEXT = 5
    ACQUISITION = 1008
    IMAGE = 1022
    WAVEFORM = 1026
    ARRAY = 1030


def stream_format(path: Path) -> str | None:
    """The name of the module that reads this file, if it is a stream."""
    with path.open("rb") as file:
        if file.read(8).startswith((b"yardl", b'{"yardl"')):
            return "mrd2"
        # Version 1 has no signature. It starts with an XML header, after any configuration and text.
        file.seek(0)
        for _ in range(256):
            message = int.from_bytes(file.read(2), "little")
            if message not in (Message.CONFIG_FILE, Message.CONFIG_TEXT, Message.HEADER, Message.TEXT):
                break
            length = 1024 if message == Message.CONFIG_FILE else int.from_bytes(file.read(4), "little")
            if message == Message.HEADER:
                start = file.read(64).lstrip(b"\xef\xbb\xbf \t\r\n")
                return "mrd_stream" if start.startswith(b"<") else None
            file.seek(length, 1)
    return None
