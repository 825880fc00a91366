"""A forward proxy on loopback, in front of one stand-in, whatever host it is asked for."""

import select
import socket
import threading
from contextlib import contextmanager
from socketserver import BaseRequestHandler, ThreadingTCPServer
from urllib.parse import urlsplit


@contextmanager
def proxy_to(url):
    """Yield its port, and the head of each connection's first request. It opens no tunnels."""
    target, heads = urlsplit(url), []

    class Relay(BaseRequestHandler):
        def handle(self):
            heads.append((first := self.request.recv(65536)).decode().partition("\r\n\r\n")[0])
            method, address, rest = first.split(b" ", 2)
            if method == b"CONNECT":
                self.request.sendall(b"HTTP/1.1 407 Who are you\r\nContent-Length: 0\r\n\r\n")
                return
            with socket.create_connection((target.hostname, target.port)) as server:
                server.sendall(b" ".join([method, urlsplit(address).path, rest]))
                other = {server: self.request, self.request: server}
                while data := (ready := select.select(other, [], [])[0][0]).recv(65536):
                    other[ready].sendall(data)

    with ThreadingTCPServer(("127.0.0.1", 0), Relay) as proxy:
        proxy.daemon_threads = True
        threading.Thread(target=proxy.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield proxy.server_address[1], heads
        finally:
            proxy.shutdown()
