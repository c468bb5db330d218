"""Reading records from a cold disk, from a slow server and from many sources at once."""

from feedline import core, measure
from feedline.pipeline import Loader, Mixture
from feedline.records.benchmarks import cold_start, slow_server
from feedline.tfds_source import DataSource
from feedline.tools.workloads import harness, peers
from feedline.tools.workloads.datasets import SMALL


def _endless(name: str, source: core.Source, rows: int, target: float | None) -> measure.Contender:
    loader = Loader(source, rows, shuffle=True, epochs=None)

    def run() -> int:
        loader.seek(loader.step)
        return peers.count_rows(loader, SMALL.size // rows)

    return measure.Contender(name, run, target=target)


def _many_sources() -> harness.Results:
    """Compares a mixture of a hundred slices of a dataset with the whole of it."""
    folder, splits = SMALL.prepare().data_dir, [f"train[{n}%:{n + 1}%]" for n in range(100)]
    mixture = Mixture({split: DataSource("from_data_dir", split, folder) for split in splits})
    whole = DataSource("from_data_dir", "train", folder)
    for rows in (32, 256):
        contenders = [
            _endless("a Mixture of 100 DataSources", mixture, rows, None),
            _endless("one DataSource", whole, rows, 0.2),
        ]
        yield harness.compare(f"Small records, batches of {rows}", contenders)


if __name__ == "__main__":
    parts = {
        "cold": cold_start.new_host,
        "beyond_memory": cold_start.beyond_memory,  # It allocates nearly all of the machine's memory.
        "remote": slow_server.full_shuffles,
        "many": _many_sources,
    }
    harness.run(parts, on_request=["beyond_memory"])
