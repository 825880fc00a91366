"""A limit on a request's address and headers, which uvicorn's quick parser lacks."""

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

MAX_HEAD_BYTES = 64_000


class BoundedHttp(HttpToolsProtocol):
    # None except while a head is arriving.
    _head_bytes: int | None = None

    def data_received(self, data: bytes) -> None:
        super().data_received(data)
        if self._head_bytes is not None and not self.transport.is_closing():
            self._head_bytes += len(data)
            # The data may have begun with the end of an earlier request, so there is some slack.
            if self._head_bytes > 8 * MAX_HEAD_BYTES:
                self.send_400_response("")

    def on_message_begin(self) -> None:
        self._head_bytes = 0
        super().on_message_begin()

    def on_headers_complete(self) -> None:
        self._head_bytes = len(self.url) + sum(len(name + value) for name, value in self.headers)
        if self._head_bytes > MAX_HEAD_BYTES:
            raise ValueError("the head is too long")
        self._head_bytes = None
        super().on_headers_complete()

    def send_400_response(self, msg: str) -> None:
        if (self._head_bytes or 0) > MAX_HEAD_BYTES:
            limit = MAX_HEAD_BYTES // 1000
            msg = f"The address and headers are over {limit} kB. Clear this site's cookies."
        super().send_400_response(msg)
