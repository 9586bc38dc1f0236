"""An S3 server on loopback, behind a relay that can fail."""

import socket
import threading
from contextlib import suppress


class Relay:
    """While `is_down`, it drops every connection."""

    def __init__(self, port):
        self.is_down = False
        self._target = ("127.0.0.1", port)
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.url = f"http://127.0.0.1:{self._listener.getsockname()[1]}"
        threading.Thread(target=self._accept, daemon=True).start()

    def close(self):
        self._listener.close()

    def _accept(self):
        with suppress(OSError):
            while True:
                client, _ = self._listener.accept()
                server = socket.create_connection(self._target)
                for ends in ((client, server), (server, client)):
                    threading.Thread(target=self._copy, args=ends, daemon=True).start()

    def _copy(self, source, target):
        with suppress(OSError), source:
            while (data := source.recv(1 << 16)) and not self.is_down:
                target.sendall(data)
        with suppress(OSError):
            target.shutdown(socket.SHUT_RDWR)
