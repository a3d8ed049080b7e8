"""Video files, decoded as a stream so that only the frames asked for are ever kept."""

from collections.abc import Iterator, Sequence
from typing import BinaryIO

import numpy as np

from dubito.readers import formats
from dubito.readers.intensity import Scale
from dubito.readers.volumes.volume import Volume

with formats.importing("PyAV", "pip install '.[volumes]'"):
    import av

MAX_PIXELS = 4096 * 2304  # a decoder holds up to 16 frames for reference
_TRUNCATED = "truncated: the file ends before its frames do"


class Clip(Volume):
    def __init__(self, file: BinaryIO, container: str) -> None:
        self._file, self._container = file, container
        with self._open() as clip:
            video = _video_of(clip)
            formats.check_frames(video.frames or 1)
            times = []
            for packet in clip.demux():  # counted, since a header's count is often missing or wrong
                if packet.is_corrupt:
                    raise formats.Refusal(_TRUNCATED)
                if packet.stream is video and packet.size and not packet.is_discard:
                    times.append(packet.dts or 0)
                    formats.check_frames(len(times))
            self.shape = (len(times),)
            # Dropped frames and edits also leave fewer frames than stated, but they fill the time.
            duration = video.frames if container == "avi" else video.duration or 0
            longest_gap = np.diff(times).max(initial=1)
            if self.count < video.frames and np.ptp(times or 0) + 2 * longest_gap < duration:
                raise formats.Refusal(_TRUNCATED)

    def frames(self, indices: Sequence[int], scale: Scale) -> Iterator[np.ndarray]:
        wanted = set(indices)
        with self._open() as clip:
            for index, frame in enumerate(clip.decode(_video_of(clip))):
                if frame.is_corrupt:
                    raise formats.Refusal(f"damaged: frame {index + 1} cannot be decoded whole")
                if index in wanted:
                    yield _upright(frame)
                if index == indices[-1]:
                    return
        raise formats.Refusal(f"damaged: not all of its {self.count} frames can be decoded")

    def _open(self) -> "av.container.InputContainer":
        self._file.seek(0)
        # The format is named, because FFmpeg also opens playlists, which point to other places.
        return av.open(self._file, "r", format=self._container)


def _upright(frame: "av.VideoFrame") -> np.ndarray:
    """Turned and mirrored by its display matrix (ISO 14496-12)."""
    pixels = frame.to_ndarray(format="rgb24")
    if (matrix := frame.side_data.get("DISPLAYMATRIX")) is None:
        return pixels
    (across, b), (c, down) = np.frombuffer(bytes(matrix), np.int32).reshape(3, 3)[:2, :2]
    if abs(b) > abs(across):
        pixels, across, down = pixels.swapaxes(0, 1), c, b
    return pixels[:: -1 if down < 0 else 1, :: -1 if across < 0 else 1]


def _video_of(clip: "av.container.InputContainer") -> "av.VideoStream":
    if not clip.streams.video:
        raise formats.Refusal("a clip with no video in it")
    video = clip.streams.video[0]
    if video.codec_context is None:
        raise formats.Refusal("a clip in an unknown codec; export it as H.264 in MP4")
    if video.codec_context.width * video.codec_context.height > MAX_PIXELS:
        size = f"{video.width:,} x {video.height:,} pixels"
        raise formats.Refusal(f"too large: frames of {size}, over the limit of {MAX_PIXELS:,}")
    video.codec_context.thread_count = 1  # callers read a case to a core
    video.codec_context.options = {"err_detect": "explode"}  # or it paints over damage
    return video
