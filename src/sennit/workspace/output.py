"""Collects a command's output in bounded memory."""

KEPT_BYTES = 1_000_000


class Output:
    """This keeps the start and the end of a stream, and counts all of it."""

    def __init__(self) -> None:
        self._start, self._end, self.size = bytearray(), bytearray(), 0

    def add(self, data: bytes) -> None:
        self.size += len(data)
        room = KEPT_BYTES // 2 - len(self._start)
        self._start += data[:room]
        self._end += data[room:]
        del self._end[: -KEPT_BYTES // 2]

    def text(self) -> str:
        cut = self.size - len(self._start) - len(self._end)
        gap = f"\n[{cut:,} bytes of output were left out here]\n".encode() if cut else b""
        return (self._start + gap + self._end).decode(errors="replace")
