"""MP4, MOV, AVI and MKV, through PyAV. Frames are decoded as they are wanted, and an interlaced one gives two."""

from __future__ import annotations

import threading
import weakref
from bisect import bisect_right
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any

import av
import numpy as np

from vbdeblur.core.arrays import Array
from vbdeblur.core.notices import Notice
from vbdeblur.errors import DeblurError
from vbdeblur.files.picture import Picture
from vbdeblur.files.rasters import from_planes

# Only these demuxers may run: others follow playlists, to further files or the network.
OPENING = {"format_whitelist": "mov,avi,matroska", "protocol_whitelist": "file"}
MAX_PIXELS = 2**26  # in a frame: twice 8K
RECENT = 6  # frames that are kept, since threads ask for them slightly out of order
HDR = (16, 18)  # FFmpeg's numbers for the PQ and HLG curves
BOTTOM_FIRST = (3, 5)  # and for the orders in which the bottom field is shown first


@dataclass(frozen=True)
class _Index:
    count: int
    promised: int
    keys: list[int]  # the numbers of the frames at which decoding can start
    times: list[int]  # and where to seek to for each
    is_timed: bool  # whether those are the frames' own timestamps


def read(path: Path) -> Picture:
    status = path.stat()
    decoder = _Decoder(path, _index(path, status.st_size, status.st_mtime_ns))
    first, stream, index = decoder.frame(0), decoder.stream, decoder.index
    is_grey = not (first.format.is_rgb or first.format.has_palette) and len(first.format.components) < 3
    is_grey |= first.format.has_palette and not np.ptp(first.to_ndarray(format="rgb24"), axis=2).any()
    is_deep = first.format.components[0].bits > 8
    layout = [["rgb24", "rgb48le"], ["gray", "gray16le"]][is_grey][is_deep]
    fields, turns = 1 + bool(first.interlaced_frame), round(first.rotation / 90) % 4
    first_field = int(stream.codec_context.field_order in BOTTOM_FIRST)

    @lru_cache(2)
    def picture(number: int) -> Array:
        frame = decoder.frame(number // fields)
        if (frame.width, frame.height) != (first.width, first.height):
            raise DeblurError(f"its frames change size at number {number}: choose those before it with --frames")
        values = decoder.converted(frame, layout)
        return np.rot90(_from_field(values, (first_field + number) % 2) if fields > 1 else values, turns)

    shape = (fields * index.count, *picture(0).shape)
    is_rendered = not (is_grey or first.format.is_rgb or first.color_trc in HDR)
    aspect = float(stream.sample_aspect_ratio or 1) ** (-1) ** turns
    cut = Notice("cut-short", f"Its header gives {fields * index.promised:,} frames, and it holds {shape[0]:,}.")
    return Picture(
        from_planes(shape, picture(0).dtype, 1, lambda at, rows, columns: picture(at[0])[rows, columns], 0),
        "TYXS"[: len(shape)],
        "grey" if is_grey else "rgb",
        lossy=is_rendered,
        tone="camera" if is_rendered else None,
        resolution=None if aspect == 1 else (1, aspect, 1),
        interval=float(1 / stream.average_rate / fields) if stream.average_rate else None,
        native={"first_field": first_field} if fields > 1 and not turns else {},
        notices=(cut,) * (index.count < index.promised),
    )


def _open(path: Path) -> tuple[Any, Any]:
    limit = {"max_pixels": str(MAX_PIXELS)}
    try:
        container = av.open(path, container_options=OPENING, options=limit)
    except (av.InvalidDataError, av.EOFError) as error:
        raise DeblurError("it is a damaged video: its index is missing, as when a recording is cut off") from error
    stream: Any = container.streams.best("video")
    if stream is None or stream.codec_context is None:
        container.close()
        raise DeblurError("it has no video that can be decoded")
    if not 0 < stream.codec_context.width * stream.codec_context.height <= MAX_PIXELS:  # past that, FFmpeg gives 0
        container.close()
        raise DeblurError(f"its frames have no size, or are too large: the limit is {MAX_PIXELS:,} pixels")
    stream.codec_context.options = limit
    return container, stream


@lru_cache(4)
def _index(path: Path, size: int, changed: int) -> _Index:
    """From the packets, without decoding them. The other arguments tell a file that has changed."""
    container, stream = _open(path)
    with container:
        packets = [
            (packet.pts, packet.dts, packet.is_keyframe, packet.is_discard)
            for packet in container.demux(stream)
            if packet.size and not packet.is_corrupt
        ]
        is_avi = container.format.name == "avi"  # which has no timestamps, and counts the frames that were dropped
        hidden = sum(discard for *_, discard in packets)
        last = (packets[-1][1] or 0) + 1 if is_avi and packets else len(packets)
        lacking = max(stream.frames - last, 0) * (not hidden)
    if len(packets) == hidden:
        raise DeblurError("it is damaged: it holds no frames")
    is_timed = not is_avi and all(pts is not None for pts, *_ in packets)
    shown = [(pts if is_timed else dts, key) for pts, dts, key, discard in packets if not discard]
    shown = sorted(shown) if is_timed else shown
    keys = [number for number, (time, key) in enumerate(shown) if not number or (key and time is not None)]
    return _Index(len(shown), len(shown) + lacking, keys, [shown[number][0] or 0 for number in keys], is_timed)


class _Decoder:
    """Goes on from where it is, unless a key frame is nearer."""

    def __init__(self, path: Path, index: _Index) -> None:
        self.container, self.stream = _open(path)
        weakref.finalize(self, self.container.close)
        self.index, self._lock = index, threading.Lock()
        self._recent: deque[tuple[int, Any]] = deque(maxlen=RECENT)
        self._frames, self._next = self.container.decode(self.stream), 0
        self._reformatter = av.video.reformatter.VideoReformatter()

    def frame(self, number: int) -> Any:
        with self._lock:
            if (frame := dict(self._recent).get(number)) is None:
                frame = self._decoded(number)
        if frame is None or frame.is_corrupt:
            raise DeblurError(f"it is damaged: frame {number} cannot be decoded")
        return frame

    def converted(self, frame: Any, layout: str) -> Array:
        with self._lock:
            return self._reformatter.reformat(frame, format=layout).to_ndarray().copy()

    def _decoded(self, number: int) -> Any:
        key = bisect_right(self.index.keys, number) - 1
        if not self.index.keys[key] - RECENT <= self._next <= number:
            self._frames, self._next = self._from(self.index.times[key]), self.index.keys[key]
        position, self._next = self._next, self.index.count  # so that after a failure it starts afresh
        try:
            for position, frame in enumerate(self._frames, position):  # noqa: B020
                self._recent.append((position, frame))
                if position == number:
                    self._next = number + 1
                    return frame
        except av.FFmpegError:
            pass
        return None

    def _from(self, time: int) -> Iterator[Any]:
        self.container.seek(time, stream=self.stream)
        frames = self.container.decode(self.stream)
        return (frame for frame in frames if not self.index.is_timed or frame.pts is None or frame.pts >= time)


def _from_field(frame: Array, parity: int) -> Array:
    """At full height, with the other rows interpolated."""
    own, rows = frame[parity::2], np.arange(1 - parity, len(frame), 2)
    above, below = (own.take(np.clip((rows + by - parity) // 2, 0, None), 0, mode="clip") for by in (-1, 1))
    picture = frame.copy()
    picture[rows] = (above.astype(np.uint32) + below + 1) // 2
    return picture
