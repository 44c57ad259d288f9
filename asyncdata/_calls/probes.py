"""Samples of the CPU time that a library's own threads use during a function's calls."""

from __future__ import annotations

from time import perf_counter, process_time

from asyncdata._base import cpu_use, machine

LENGTH = 0.1  # Seconds, unless the worker runs out of calls first.
_LONGEST_PAUSE = 1.0


class Probe:
    """From its making to `end`."""

    def __init__(self, probes: Probes) -> None:
        self._probes = probes
        self.began = perf_counter()
        self._threads, self._process = cpu_use.python_threads_cpu(), process_time()

    def end(self) -> None:
        process, threads = process_time() - self._process, cpu_use.python_threads_cpu()
        if not threads:
            return
        used = {each: cpu - self._threads.get(each, 0.0) for each, cpu in threads.items()}
        # A training step that computes may have OpenMP's threads at work on all the other cores.
        users = sum(cpu for each, cpu in used.items() if not each.name.startswith("asyncdata"))
        native = process - sum(used.values()) - users * (machine.cores() - 1)
        self._probes.native += max(0.0, native)
        self._probes.seconds += perf_counter() - self.began


class Probes:
    """The sums of one function's probes."""

    def __init__(self) -> None:
        self.seconds = 0.0
        self.native = 0.0  # CPU seconds meanwhile, of threads that Python did not start.
        self.due = perf_counter() + LENGTH
        self._pause = LENGTH

    def begin(self) -> Probe:
        self._pause = min(2 * self._pause, _LONGEST_PAUSE)
        self.due = perf_counter() + self._pause
        return Probe(self)
