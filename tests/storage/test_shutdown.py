"""A program that ends just after a request exits cleanly."""

import subprocess
import sys

import pytest

# The thread that wakes the loop loses the CPU just then, and comes back during shutdown.
PROGRAM = """
import asyncio, sys, time
import asyncdata as ad

def call_soon_threadsafe(*args, real=asyncio.SelectorEventLoop.call_soon_threadsafe, **keywords):
    handle = real(*args, **keywords)
    if sys._getframe().f_back is None:
        print("native", flush=True)
        time.sleep(0.2)
    return handle

class SlowToDelete:
    def __del__(self, sleep=time.sleep):
        sleep(0.4)

asyncio.SelectorEventLoop.call_soon_threadsafe = call_soon_threadsafe
sys.modules["uvloop"] = None  # A sync iterator would use it.
sys.kept = SlowToDelete()
url = sys.argv[1]
many = ad.from_items([url] * 50).interleave(ad.read_text, cycle_length=8, concurrency=8)
"""


@pytest.mark.parametrize(
    "ending",
    [
        "asyncio.run(ad.read_text(url).to_list())",
        "asyncio.run(many.first())",
        "next(left_open := iter(many))",
    ],
)
def test_exit_while_a_native_thread_wakes_the_loop(web, ending):
    command = [sys.executable, "-c", PROGRAM + ending, web.put("a.txt", b"line\n" * 100)]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "native" in done.stdout
