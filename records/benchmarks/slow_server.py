"""Shuffling straight from a web server that answers as slowly as a bucket."""

import contextlib
import os
import subprocess
import sys
import time
import urllib.request
from collections.abc import Iterator
from unittest import mock

import numpy as np

from feedline import measure
from feedline.pipeline import Loader
from feedline.records.benchmarks.cold_start import LARGE
from feedline.tfds_source import DataSource
from feedline.tools.workloads import harness
from feedline.tools.workloads.cold_disk import evict
from feedline.tools.workloads.datasets import Workload
from feedline.tools.workloads.peers import count_rows

_DELAY_SECONDS = 0.03
_STEPS = 150

# It prints its port. `/sent` gives the bytes of content that it has sent.
_SERVER = """
import asyncio, os, socket, sys
from aiohttp import web
sent = 0

async def answer(request):
    if request.path == "/sent":
        return web.Response(text=str(sent))
    await asyncio.sleep(float(sys.argv[2]))
    return web.FileResponse(os.path.join(sys.argv[1], request.match_info["name"]))

async def count(request, response):
    global sent
    sent += (response.content_length or 0) * (request.method == "GET")

app = web.Application()
app.router.add_get("/{name}", answer)
app.on_response_prepare.append(count)
listener = socket.create_server(("127.0.0.1", 0), backlog=512)
print(listener.getsockname()[1], flush=True)
web.run_app(app, sock=listener, backlog=512, print=None)
"""


@contextlib.contextmanager
def _serving(folder: str) -> Iterator[str]:
    command = [sys.executable, "-c", _SERVER, folder, str(_DELAY_SECONDS)]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as server:
        assert server.stdout
        try:
            yield f"http://127.0.0.1:{int(server.stdout.readline())}"
        finally:
            server.kill()


def full_shuffles() -> harness.Results:
    """Measures a job that resumes on a new host, whose cache is far smaller than the data.

    There is no peer, because tf.data cannot read from a web server.
    """
    for workload in LARGE if harness.installed("fsspec", "aiohttp") else ():
        yield from _full_shuffle(workload)


def _full_shuffle(workload: Workload) -> harness.Results:
    info = workload.prepare()
    steps = min(_STEPS, workload.size // workload.batch_size // 2)
    settings = {"FEEDLINE_CACHE_LIMIT": str(info.dataset_size // 5), "no_proxy": "127.0.0.1"}
    turns: list[tuple[float, float]] = []
    with mock.patch.dict(os.environ, settings), _serving(info.data_dir) as url:

        def sent() -> int:
            with urllib.request.urlopen(f"{url}/sent") as response:
                return int(response.read())

        def run() -> int:
            before, started = sent(), time.perf_counter()
            source = DataSource("from_data_dir", "train", url)
            loader = Loader(source, workload.batch_size, shuffle=True, epochs=None)
            loader.seek(1_000_000 * len(turns))
            with iter(loader) as batches:
                rows = count_rows(batches, 1)
                seconds = time.perf_counter() - started
                rows += count_rows(batches, steps - 1)
            used = rows * info.dataset_size / workload.size
            turns.append((seconds, (sent() - before) / used))
            return rows

        title = f"Fully shuffled from a server that waits 30 ms, {workload.title}"
        ours = measure.Contender("feedline", run, prepare=lambda: evict(info.data_dir))
        yield harness.compare(title, [ours])
    seconds, waste = np.median(turns, axis=0).tolist()
    yield measure.Figure(f"{title}: the first batch", seconds, "s", limit=1)
    yield measure.Figure("  bytes downloaded, against those used", waste, "x", limit=1.2)
