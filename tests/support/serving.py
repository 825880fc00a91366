"""Runs an ASGI app on loopback, for tests that need real HTTP."""

import socket
import threading
import time
from contextlib import contextmanager

import uvicorn


@contextmanager
def serving(asgi_app, listener=None):
    """Yield the app's base URL, once its lifespan has started."""
    config = uvicorn.Config(asgi_app, log_level="warning", timeout_graceful_shutdown=1)
    server = uvicorn.Server(config)
    with listener or socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
        thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
        thread.start()
        try:
            while not server.started:
                if not thread.is_alive():
                    raise RuntimeError("the app failed to start; its log is above")
                time.sleep(0.01)
            yield f"http://127.0.0.1:{port}"
        finally:
            server.should_exit = True
            thread.join()
