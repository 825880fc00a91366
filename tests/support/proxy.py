"""A forward proxy on loopback, in front of one stand-in, whatever host it is asked for."""

import select
import socket
import ssl
import threading
from contextlib import contextmanager, suppress
from datetime import UTC, datetime, timedelta
from socketserver import BaseRequestHandler, ThreadingTCPServer
from urllib.parse import urlsplit

from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat


def tls_for(host, folder):
    """Return a server's context with a new certificate, and a client's context that trusts it."""
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.now(UTC)
    name, day = x509.Name.from_rfc4514_string(f"CN={host}"), timedelta(days=1)
    certificate = (
        x509.CertificateBuilder(name, name, key.public_key(), 1, now - day, now + day)
        .add_extension(x509.SubjectAlternativeName([x509.DNSName(host)]), critical=False)
        .sign(key, hashes.SHA256())
        .public_bytes(Encoding.PEM)
    )
    private = key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption())
    (file := folder / "server.pem").write_bytes(private + certificate)
    server = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    server.load_cert_chain(file)
    return server, ssl.create_default_context(cadata=certificate.decode())


@contextmanager
def proxy_to(url, tls=None):
    """Yield its port, and the head of each connection's first request.

    It opens tunnels only with `tls`, the context in which it then speaks for the far server.
    """
    target, heads = urlsplit(url), []

    class Relay(BaseRequestHandler):
        def handle(self):
            heads.append((first := self.request.recv(65536)).decode().partition("\r\n\r\n")[0])
            method, address, rest = first.split(b" ", 2)
            if method != b"CONNECT":
                self.relay(self.request, b" ".join([method, urlsplit(address).path, rest]))
            elif tls is None:
                self.request.sendall(b"HTTP/1.1 407 Who are you\r\nContent-Length: 0\r\n\r\n")
            else:
                self.request.sendall(b"HTTP/1.1 200 Connected\r\n\r\n")
                with suppress(OSError), tls.wrap_socket(self.request, server_side=True) as client:
                    self.relay(client, b"")

        def relay(self, client, first):
            with socket.create_connection((target.hostname, target.port)) as server:
                server.sendall(first)
                other = {server: client, client: server}
                while data := (ready := select.select(other, [], [])[0][0]).recv(65536):
                    other[ready].sendall(data)

    with ThreadingTCPServer(("127.0.0.1", 0), Relay) as proxy:
        proxy.daemon_threads = True
        threading.Thread(target=proxy.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield proxy.server_address[1], heads
        finally:
            proxy.shutdown()
