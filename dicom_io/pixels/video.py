"""MPEG-2, H.264 and HEVC frames, decoded by PyAV from the `codecs` extra."""

import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from itertools import islice
from typing import TYPE_CHECKING

from dicom_io.errors import UnreadableError
from dicom_io.parsing import ParsedFile
from dicom_io.pixels.codecs import check_frame_size
from dicom_io.pixels.encapsulated import list_fragments
from dicom_io.pixels.frames import FrameReader, NumberedFrame, read_range
from dicom_io.pixels.layout import MAX_FRAMES, MAX_SIDE, PixelLayout, check_size

if TYPE_CHECKING:
    from av.container import InputContainer

COPY_CHUNK_BYTES = 1 << 20
# Without a format whitelist, FFmpeg would follow a playlist to any file or URL that it names.
FFMPEG_OPTIONS = {"format_whitelist": "mov,mpegts,mpeg,mpegvideo,h264,hevc", "max_pixels": str(MAX_SIDE**2)}


class VideoFrameReader(FrameReader):
    def __init__(self, parsed_file: ParsedFile, layout: PixelLayout) -> None:
        super().__init__(parsed_file, layout)
        if layout.frame_count == 1:
            # Number of Frames is missing or empty. Each packet with data holds one frame.
            with self._open_container() as container:
                packets = (packet for packet in container.demux(video=0) if packet.size)
                frame_count = max(sum(1 for _ in islice(packets, MAX_FRAMES + 1)), 1)
            check_size(layout.rows, layout.columns, frame_count)
            self.layout = replace(layout, frame_count=frame_count)

    def decode_frames(self, numbers: Sequence[int], downscale_factor: int) -> Iterator[NumberedFrame]:
        """Stop early if the video does: Number of Frames is often approximate."""
        requested_numbers = set(numbers)
        with self._open_container() as container:
            for number, frame in zip(range(1, numbers[-1] + 1), container.decode(video=0), strict=False):
                if number in requested_numbers:
                    check_frame_size(frame.height, frame.width, self.layout)
                    yield number, (frame.to_ndarray(format="rgb24"), "RGB")

    @contextmanager
    def _open_container(self) -> Iterator[InputContainer]:
        try:
            import av
        except ImportError:
            raise UnreadableError("MPEG video needs the codecs extra: scripts/install.py codecs") from None

        with tempfile.TemporaryFile() as video, self.parsed_file.open_pixel_stream() as stream:
            for offset, length in list_fragments(stream):
                for start in range(0, length, COPY_CHUNK_BYTES):
                    video.write(read_range(stream, offset + start, min(COPY_CHUNK_BYTES, length - start)))
            video.seek(0)
            with av.open(video, "r", options=FFMPEG_OPTIONS) as container:
                yield container
