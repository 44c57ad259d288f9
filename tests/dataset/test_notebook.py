import sys

import pytest
from jupyter_client.kernelspec import KernelSpec
from jupyter_client.manager import KernelManager

CELLS = [
    """
import asyncio, threading, asyncdata as ad
async def double(x):
    await asyncio.sleep(0.001)
    return 2 * x
def plus_one(x):
    return x + 1
ds = ad.range(4).map(double, concurrency=2).map(plus_one, executor="process")
""",
    "print([x for x in ds])",
    "async for x in ds.background():\n    print(x, end='')",
    "it = ds.open()\nprint(await anext(it))",
    "print([x async for x in it])",
    "print([each for each in threading.enumerate() if each.name.startswith('asyncdata')])",
]


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path))
    manager = KernelManager(ip="127.0.0.1", connection_file=str(tmp_path / "kernel.json"))
    launch = [sys.executable, "-m", "ipykernel_launcher", "-f", "{connection_file}"]
    manager._kernel_spec = KernelSpec(argv=launch, language="python")
    manager.start_kernel()
    client = manager.client()
    client.start_channels()

    def cell(code):
        said = []
        reply = client.execute_interactive(
            code, timeout=60, output_hook=lambda m: said.append(m["content"].get("text", ""))
        )
        assert reply["content"]["status"] == "ok", reply["content"]
        return "".join(said).strip()

    try:
        client.wait_for_ready(60)
        yield cell
    finally:
        client.stop_channels()
        manager.shutdown_kernel()


def test_both_kinds_of_for_work_in_a_real_kernel_also_across_cells(run):
    assert list(map(run, CELLS)) == ["", "[1, 3, 5, 7]", "1357", "1", "[3, 5, 7]", "[]"]
