"""A `curl -F` body, read as a stream. Starlette's reader would spool the file to disk a second time."""

from python_multipart.exceptions import FormParserError
from python_multipart.multipart import MultipartParser, parse_options_header

from app.errors import Refusal

_MAX_FIELD_BYTES = 1024


class FileForm:
    """One file, and optionally the field `name`."""

    def __init__(self, content_type: str) -> None:
        self._filename: str | None = None
        self._name_field: bytearray | None = None
        self._open_field: bytearray | None = None
        self._header_name, self._header_value, self._disposition = b"", b"", b""
        self._file_chunks: list[memoryview] = []
        self._is_complete = False
        try:
            self._parser = MultipartParser(
                parse_options_header(content_type)[1][b"boundary"],
                {
                    "on_header_field": self._on_header_name,
                    "on_header_value": self._on_header_value,
                    "on_header_end": self._on_header_end,
                    "on_headers_finished": self._on_part_start,
                    "on_part_data": self._on_data,
                    "on_end": self._on_end,
                },
            )
        except (KeyError, FormParserError):
            raise _malformed() from None

    def feed(self, chunk: bytes) -> list[memoryview]:
        """The file's bytes in this chunk of the body."""
        self._file_chunks = []
        try:
            self._parser.write(chunk)
        except FormParserError:
            raise _malformed() from None
        return self._file_chunks

    def name(self) -> str:
        """The file's name, once the whole form has been fed."""
        if not self._is_complete or self._filename is None:
            raise _malformed()
        return self._name_field.decode(errors="replace") if self._name_field else self._filename

    def _on_header_name(self, data: bytes, start: int, end: int) -> None:
        self._header_name += data[start:end]

    def _on_header_value(self, data: bytes, start: int, end: int) -> None:
        self._header_value += data[start:end]

    def _on_header_end(self) -> None:
        if self._header_name.lower() == b"content-disposition":
            self._disposition = self._header_value
        self._header_name = self._header_value = b""

    def _on_part_start(self) -> None:
        options = {
            key: value.decode(errors="replace")
            for key, value in parse_options_header(self._disposition)[1].items()
        }
        self._disposition = b""
        if b"filename" in options and self._filename is None:
            self._filename, self._open_field = options[b"filename"], None
        elif b"filename" not in options and options.get(b"name") == "name" and self._name_field is None:
            self._open_field = self._name_field = bytearray()
        else:
            raise Refusal(
                "A form holds one file (-F file=@PATH) and at most a name; give a project as ?project=."
            )

    def _on_data(self, data: bytes, start: int, end: int) -> None:
        if self._open_field is None:
            self._file_chunks.append(memoryview(data)[start:end])
            return
        self._open_field += data[start:end]
        if len(self._open_field) > _MAX_FIELD_BYTES:
            raise Refusal(f"A form field is longer than {_MAX_FIELD_BYTES} bytes; shorten it.")

    def _on_end(self) -> None:
        self._is_complete = True


def _malformed() -> Refusal:
    return Refusal("The form is malformed, cut short or holds no file; send it again as -F file=@PATH.")
