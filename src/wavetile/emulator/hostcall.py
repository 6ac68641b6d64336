"""The host's side of ROCm's printf, which is how Triton's code prints and reports a failed assertion.

A wave takes a packet from the free stack, fills in eight words for each lane, pushes it on the ready stack
and spins until the host clears its flag. A message is a chain of such packets: a word that picks the stream,
then the format, then the arguments. The scheduler calls `serve` between turns.
"""

from __future__ import annotations

import re
import struct
import sys

import numpy as np

from .lanes import LANES

_HEADER = np.dtype([("next", "u8"), ("lanes", "u8"), ("service", "u4"), ("ready", "u4")])
_HEADERS, _PAYLOADS, _DOORBELL, _FREE, _READY, _INDEX_MASK, _SIGNAL = range(7)  # words of the buffer
_BUFFER_WORDS = 16
_BEGINS, _ENDS = 1, 2
_CONVERSION = re.compile(r"%([-+ #0]*\d*(?:\.\d+)?)(hh|h|ll|l)?([diuoxXfFeEgGcsp%])")


class Hostcall:
    def __init__(self, waves: int) -> None:
        """`waves` is how many may be running at once: each needs a packet."""
        packets = waves + 1  # number 0 ends a stack
        first_payload = _BUFFER_WORDS + packets * _HEADER.itemsize // 8
        self.memory = words = np.zeros(first_payload + packets * LANES * 8, np.uint64)
        self.headers = words[_BUFFER_WORDS:first_payload].view(_HEADER)
        self.payloads = words[first_payload:].reshape(packets, LANES, 8)
        self.headers["next"][1:] = range(waves)
        self.index_mask = (1 << packets.bit_length()) - 1  # the bits above count uses, against ABA
        words[_HEADERS], words[_PAYLOADS] = self.headers.ctypes.data, self.payloads.ctypes.data
        words[_DOORBELL] = words[_SIGNAL:].ctypes.data
        words[_FREE], words[_INDEX_MASK] = waves, self.index_mask
        self.messages: dict[int, bytes] = {}
        self.begun = 0
        self.complaint = ""  # the first message to standard error, kept for the trap that follows it

    def serve(self) -> None:
        top, self.memory[_READY] = int(self.memory[_READY]), 0
        ready = []
        while index := top & self.index_mask:
            ready.append(index)
            top = int(self.headers[index]["next"])
        for index in reversed(ready):
            for lane in range(LANES):
                if int(self.headers[index]["lanes"]) >> lane & 1:
                    self._receive(self.payloads[index, lane])
            self.headers[index]["ready"] = 0

    def _receive(self, words: np.ndarray) -> None:
        descriptor = int(words[0])
        if descriptor & _BEGINS:
            self.begun += 1
            descriptor = descriptor & 0xFF & ~_BEGINS | self.begun << 8
        number, length = descriptor >> 8, descriptor >> 5 & 7
        message = self.messages.pop(number, b"") + words[1 : 1 + length].tobytes()
        words[0] = descriptor
        if not descriptor & _ENDS:
            self.messages[number] = message
        elif message[0] & 1:
            self.complaint = self.complaint or printf(message[8:]).strip()
        else:
            sys.stdout.write(printf(message[8:]))


def printf(message: bytes) -> str:
    """The format and its arguments, each padded to eight bytes."""
    position = 0

    def string() -> str:
        nonlocal position
        text = message[position:].partition(b"\0")[0]
        position += len(text) // 8 * 8 + 8
        return text.decode(errors="replace")

    def convert(match: re.Match[str]) -> str:
        nonlocal position
        flags, size, kind = match.groups()
        if kind in "%s":
            return "%" if kind == "%" else f"%{flags}s" % string()
        wide = size in ("l", "ll") or kind == "p"
        code = "d" if kind in "fFeEgG" else "iq"[wide] if kind in "di" else "IQ"[wide]
        (value,) = struct.unpack_from(f"<{code}", message[position:].ljust(8, b"\0"))
        position += 8
        return f"{value:#x}" if kind == "p" else f"%{flags}{kind}" % value

    return _CONVERSION.sub(convert, string())
