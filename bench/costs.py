"""CPU time and peak memory of a loader together with every process that it starts."""

import threading
import time
from contextlib import suppress

import psutil

INTERVAL = 0.02
SECONDS = 2  # The system counts CPU time in ticks of 10 ms.


class Watch:
    """Samples, since a parent that does not wait for a child, as in Ray, never learns its time."""

    def __init__(self, pid):
        self._root = psutil.Process(pid)
        self._cpu = {}
        self.peak = 0

    def sample(self):
        memory = 0
        for process in (self._root, *self._root.children(recursive=True)):
            with suppress(psutil.NoSuchProcess):
                times = process.cpu_times()
                self._cpu[process] = times.user + times.system
                memory += process.memory_full_info().pss  # A shared page counts once.
        self.peak = max(self.peak, memory)
        return sum(self._cpu.values())

    def sample_until(self, done):
        while not done.wait(INTERVAL):
            self.sample()


def costs(loader, variant):
    """CPU seconds an element, and peak bytes. In runs of their own, which the sampling slows."""
    watch, done = Watch(loader.pid), threading.Event()
    before, elements, start = watch.sample(), 0, time.perf_counter()
    sampler = threading.Thread(target=watch.sample_until, args=(done,))
    sampler.start()
    try:
        while time.perf_counter() - start < SECONDS:
            elements += loader.run(variant)["elements"]
    finally:
        done.set()
        sampler.join()
    return {"cpu": (watch.sample() - before) / elements, "memory": watch.peak}
