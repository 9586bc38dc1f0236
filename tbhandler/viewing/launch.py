"""Starting TensorBoard on loopback, for as long as this process lives."""

from __future__ import annotations

import subprocess
import sys
import tempfile
import threading
from collections.abc import Sequence

from tbhandler.common.errors import ConfigError, TbHandlerError
from tbhandler.common.paths import PathLike, hide_credentials
from tbhandler.storage import locate

DEFAULT_PORT = 6006
_START_SECS = 120
_running: dict[tuple[object, ...], TensorBoard] = {}


class TensorBoard:
    """A running server, at `url`."""

    def __init__(self, logdir: str, port: int, arguments: Sequence[str]) -> None:
        with tempfile.TemporaryFile() as errors:
            self._process = subprocess.Popen(
                [sys.executable, "-m", "tbhandler.viewing.server", logdir, str(port), *arguments],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=errors,
                text=True,
                start_new_session=True,  # Ctrl-C on a training or a notebook cell leaves it up
            )
            deadline = threading.Timer(_START_SECS, self._process.kill)
            deadline.start()
            try:
                self.url = self._process.stdout.readline().strip() if self._process.stdout else ""
            finally:
                deadline.cancel()
            if not self.url:
                self.stop()
                errors.seek(0)
                why = errors.read().decode(errors="replace").strip().rpartition("\n")[2]
                raise TbHandlerError(f"TensorBoard did not start: {hide_credentials(why)}")

    @property
    def is_running(self) -> bool:
        return self._process.poll() is None

    def wait(self) -> int:
        return self._process.wait()

    def stop(self) -> None:
        with self._process:
            self._process.terminate()

    def __enter__(self) -> TensorBoard:
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()


def launch_tensorboard(
    logdir: PathLike,
    port: int = DEFAULT_PORT,
    open_browser: bool = False,
    *,
    arguments: Sequence[str] = (),
) -> TensorBoard:
    """Serve a folder or URL on 127.0.0.1, on another port if that one is busy.

    Prints the URL and returns once it answers. The same call again gives the same server.
    `arguments` are more flags for TensorBoard.
    """
    if not isinstance(port, int) or not 0 <= port <= 65535:
        raise ConfigError(f"the port is {port!r}; expected 0 to 65535")
    key = (locate(logdir), port, *arguments)
    board = _running.get(key)
    if board is None or not board.is_running:
        board = _running[key] = TensorBoard(locate(logdir), port, arguments)
    print(f"TensorBoard is at {board.url}", flush=True)
    if open_browser:
        import webbrowser

        webbrowser.open(board.url)
    return board
