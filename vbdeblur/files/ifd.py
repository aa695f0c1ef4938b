"""TIFF's directories of tags, as raw bytes. The libraries decode values, and don't write all of them back the same."""

from __future__ import annotations

import struct
from dataclasses import dataclass
from typing import IO, Any, Literal, NamedTuple

ASCII, LONG, RATIONAL, SIGNED_RATIONAL, LONG8 = 2, 4, 5, 10, 16
SIZES = {1: 1, 2: 1, 3: 2, 4: 4, 5: 8, 6: 1, 7: 1, 8: 2, 9: 4, 10: 8, 11: 4, 12: 8, 13: 4, 16: 8, 17: 8, 18: 8, 129: 1}
MAX_ENTRIES, MAX_BYTES = 2**12, 2**24
Order = Literal["<", ">"]
ORDERS: dict[bytes, Order] = {b"II": "<", b"MM": ">"}


class TagValue(NamedTuple):
    kind: int
    data: bytes
    offset: int = 0  # where the data lie, if not in the directory itself

    def swapped(self) -> TagValue:
        """In the other byte order."""
        size = 4 if self.kind in (RATIONAL, SIGNED_RATIONAL) else SIZES[self.kind]
        return TagValue(self.kind, b"".join(self.data[at : at + size][::-1] for at in range(0, len(self.data), size)))


Directory = dict[int, TagValue]


@dataclass(frozen=True)
class Layout:
    order: Order = "<"
    big: bool = False

    @classmethod
    def of(cls, file: IO[bytes]) -> tuple[Layout, int]:
        """From a file's header, with the offset of its first directory."""
        file.seek(0)
        header = file.read(16)
        order = ORDERS[header[:2]]
        layout = cls(order, struct.unpack_from(f"{order}H", header, 2) == (43,))
        return layout, struct.unpack_from(order + layout.word, header, layout.word_size)[0]

    @property
    def word(self) -> str:
        return "Q" if self.big else "I"

    @property
    def word_size(self) -> int:
        return 8 if self.big else 4

    @property
    def _count(self) -> struct.Struct:
        return struct.Struct(self.order + ("Q" if self.big else "H"))

    @property
    def _entry(self) -> struct.Struct:
        return struct.Struct(f"{self.order}HH{self.word}{self.word_size}s")

    def number(self, entry: TagValue | None, default: int = 0) -> int:
        return self._integer(entry.data[: SIZES[entry.kind]]) if entry else default

    def ratio(self, entry: TagValue | None) -> float:
        """0 if there is none."""
        above, below = struct.unpack_from(f"{self.order}II", entry.data) if entry and entry.kind == RATIONAL else (0, 0)
        return above / below if below else 0

    def entry(self, number: int) -> TagValue:
        """For an offset, or any other whole number."""
        return TagValue(LONG8 if self.big else LONG, struct.pack(self.order + self.word, number))

    def read(self, file: IO[bytes], offset: int, wanted: Any = None) -> tuple[Directory, int]:
        """The tags, or those in `wanted`, and the offset of the next directory. A tag that is cut off is left out."""
        file.seek(offset)
        (count,) = self._count.unpack(file.read(self._count.size))
        rows = list(self._entry.iter_unpack(file.read(min(count, MAX_ENTRIES) * self._entry.size)))
        following, entries = self._integer(file.read(self.word_size)), {}
        for tag, kind, length, data in rows:
            size, place = length * SIZES.get(kind, 0), 0
            if not 0 < size <= MAX_BYTES or not (wanted is None or tag in wanted):
                continue
            if size > self.word_size:
                place = file.seek(self._integer(data))
                data = file.read(size)
            if len(data) >= size:
                entries[tag] = TagValue(kind, data[:size], place)
        return entries, following

    def pack(self, entries: Directory, at: int) -> bytes:
        """A last directory, to be written at the even offset `at`, and after it the data that have no offset yet."""
        rows, rest = [], b""
        end = at + self._count.size + len(entries) * self._entry.size + self.word_size
        for tag, (kind, data, offset) in sorted(entries.items()):
            field = data if len(data) <= self.word_size else self.entry(offset or end + len(rest)).data
            if len(data) > self.word_size and not offset:
                rest += data + bytes(len(data) % 2)
            rows.append(self._entry.pack(tag, kind, len(data) // SIZES[kind], field))
        return self._count.pack(len(rows)) + b"".join(rows) + bytes(self.word_size) + rest

    def _integer(self, data: bytes) -> int:
        return int.from_bytes(data, "little" if self.order == "<" else "big")
