"""Streaming parser for multipart/related bodies."""

from python_multipart import MultipartParser
from python_multipart.exceptions import MultipartParseError
from python_multipart.multipart import parse_options_header

from dicom_io.net.receiver import Receiver, Sink, StoreError


class MalformedBodyError(Exception):
    pass


class MultipartReader:
    """Writes each part to a sink from `receiver`. Call `feed` with the body, then `close`."""

    def __init__(self, content_type: str, receiver: Receiver) -> None:
        media_type, options = parse_options_header(content_type)
        if media_type.lower() != b"multipart/related" or not options.get(b"boundary"):
            raise MalformedBodyError(
                'Content-Type must be multipart/related; type="application/dicom"; boundary=...'
            )
        self.outcomes: list[tuple[Sink, StoreError | None]] = []
        self.complete = False
        self._receiver = receiver
        self._sink: Sink | None = None
        self._parser = MultipartParser(
            options[b"boundary"],
            {
                "on_headers_finished": self._begin_part,
                "on_part_data": self._write_part,
                "on_part_end": self._finish_part,
                "on_end": lambda: setattr(self, "complete", True),
            },
        )

    def feed(self, data: bytes) -> None:
        try:
            self._parser.write(data)
        except MultipartParseError as error:
            raise MalformedBodyError(
                "the body is not multipart with the boundary that Content-Type names"
            ) from error

    def close(self) -> None:
        if self._sink:
            self._sink.discard()
            self._sink = None

    def _begin_part(self) -> None:
        self._sink = self._receiver.begin()

    def _write_part(self, data: bytes, start: int, end: int) -> None:
        assert self._sink
        self._sink.write(memoryview(data)[start:end])

    def _finish_part(self) -> None:
        sink, self._sink = self._sink, None
        assert sink
        try:
            sink.finish()
        except StoreError as error:
            self.outcomes.append((sink, error))
        else:
            self.outcomes.append((sink, None))
