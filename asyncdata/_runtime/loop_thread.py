"""A private event loop on a thread of its own, for `background()` and the plain `for`."""

from __future__ import annotations

import asyncio
import importlib.util
import threading

from asyncdata._runtime.host import Host
from asyncdata._runtime.run import Run
from asyncdata._runtime.threads import no_more_threads


def new_event_loop() -> asyncio.AbstractEventLoop:
    if importlib.util.find_spec("uvloop") is None:
        return asyncio.new_event_loop()
    import uvloop

    return uvloop.new_event_loop()


class LoopThread:
    def __init__(self, run: Run, peers: list[Host]) -> None:
        self.host = Host(run, new_event_loop(), peers)
        self.closed = self.host.closed
        self.thread = threading.Thread(target=self._serve, name="asyncdata loop", daemon=True)
        try:
            self.thread.start()
        except RuntimeError as error:
            peers.remove(self.host)
            self.host.loop.close()
            raise no_more_threads("background", error) from None

    def stop(self) -> None:
        self.host.post(self.host.stop)

    def join(self) -> None:
        """Called once the host is closed. Only user code that ignores cancellation outlasts it."""
        self.thread.join(1.0)

    def _serve(self) -> None:
        try:
            with asyncio.Runner(loop_factory=lambda: self.host.loop) as runner:
                runner.run(self.host.main(), context=self.host.run.context.copy())
        except BaseException as error:
            self.host.run.crash(error)
            self.host.drop()
        finally:
            self.host.mark_closed()
