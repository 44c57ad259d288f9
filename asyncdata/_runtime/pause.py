"""Holding a whole run still, on all its loops, so that its state can be read."""

from __future__ import annotations

import asyncio
import concurrent.futures
import threading
from collections.abc import Callable
from typing import TypeVar

from asyncdata._runtime.host import Host

T = TypeVar("T")


async def while_paused(root: Host, drain: bool, look: Callable[[], T]) -> T:
    """Admits no new work, with `drain` waits for the calls in flight, and calls `look`."""
    run, release = root.run, threading.Event()
    run.paused = True
    try:
        for host in root.peers:  # The list can grow meanwhile.
            if host is root:
                await _settle(host, drain)
            else:
                await _unless_closed(host, _settle_there(host, drain))
        for host in root.peers:
            if host is not root:
                await _unless_closed(host, _park(host, release))
        return look()
    finally:
        run.paused = False
        release.set()
        for host in root.peers:
            host.post(_resume, host)


async def _settle(host: Host, drain: bool) -> None:
    host.deadline = float("-inf")  # So that every read stops in `yield_if_due`.
    pausables = list(host.pausables)
    for pausable in pausables:
        pausable.interrupt()
    for pausable in pausables:
        await pausable.settle(drain)


def _settle_there(host: Host, drain: bool) -> concurrent.futures.Future[None]:
    settled: concurrent.futures.Future[None] = concurrent.futures.Future()
    settled.set_running_or_notify_cancel()

    async def settle() -> None:
        try:
            if host.run.paused:
                await _settle(host, drain)
        except Exception as error:
            settled.set_exception(error)
        else:
            settled.set_result(None)

    host.post(host.tasks.start, settle)
    return settled


def _park(host: Host, release: threading.Event) -> concurrent.futures.Future[None]:
    parked: concurrent.futures.Future[None] = concurrent.futures.Future()
    parked.set_running_or_notify_cancel()

    def block() -> None:
        parked.set_result(None)
        release.wait()

    host.post(block)
    return parked


async def _unless_closed(host: Host, future: concurrent.futures.Future[None]) -> None:
    waiter = asyncio.wrap_future(future)
    try:
        while not waiter.done() and not host.closed.done():
            # A callback on `closed` could never be removed, and would pile up with each save.
            await asyncio.wait([waiter], timeout=0.1)
        if waiter.done():
            waiter.result()
    finally:
        waiter.cancel()


def _resume(host: Host) -> None:
    if not host.run.paused:
        for pausable in list(host.pausables):
            pausable.resume()
        host.resumed.notify()
