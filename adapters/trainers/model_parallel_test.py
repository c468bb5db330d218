"""With a model axis, or devices in any order, each row reaches its place. On real processes."""

import json

import pytest

from feedline.tools.testing import processes

JAX = """
    import json, sys
    import jax, numpy as np
    from feedline.adapters import adapt
    from feedline.pipeline import Loader, Process
    from feedline.tools.testing import Numbers
    index, address = int(sys.argv[1]), sys.argv[2].split(",")[0]
    jax.config.update("jax_num_cpu_devices", 2)
    early = Loader(Numbers(64), 4, process=Process.current(), threads=0)
    peeked = iter(early)
    next(peeked)  # Neither of these may start a backend.
    jax.distributed.initialize(
        address, 2, index, cluster_detection_method="deactivate", coordinator_bind_address=address
    )
    rows = np.arange(64, dtype=np.int32).reshape(16, 4)
    usual, found = np.array(jax.devices()), {}

    def sharded(devices, shape, *spec, kind=jax.sharding.AxisType.Auto):
        mesh = jax.sharding.Mesh(usual[devices].reshape(shape), ("a", "b"), axis_types=(kind,) * 2)
        return jax.NamedSharding(mesh, jax.sharding.PartitionSpec(*spec))

    def placed(sharding, process):
        adapter = adapt(rows, batch_size=8 // process.count, process=process)
        try:
            batches = list(adapter.get_jax_iterator(sharding))
        except ValueError as error:
            return str(error)
        return all(
            batch.sharding == sharding and batch.shape == (8, 4) and (part.data == whole[part.index]).all()
            for batch, whole in zip(batches, rows.reshape(2, 8, 4), strict=True)
            for part in batch.addressable_shards
        )

    for name, sharding in {
        "data over hosts": sharded([0, 1, 2, 3], (2, 2), "a"),
        "model over hosts": sharded([0, 1, 2, 3], (2, 2), "b"),
        "sequence over hosts": sharded([0, 1, 2, 3], (2, 2), "b", "a"),
        "replicated": sharded([0, 1, 2, 3], (2, 2)),
        "reversed": sharded([3, 2, 1, 0], (4, 1), "a"),
        "interleaved": sharded([0, 2, 3, 1], (4, 1), "a"),
        "two axes": sharded([0, 1, 2, 3], (2, 2), ("b", "a"), kind=jax.sharding.AxisType.Explicit),
    }.items():
        share = Process.from_sharding(sharding)
        found[name] = [[share.index, share.count]]
        found[name] += [placed(sharding, each) for each in (share, Process(0, 1), Process.current())]
    stream = adapt([rows[:8]]).get_jax_iterator(sharded([0, 1, 2, 3], (2, 2), "b"))
    found["stream"] = next(stream).shape

    def error_of(call):
        try:
            call()
        except ValueError as error:
            return str(error)

    # As on a TPU pod: the backend spans the hosts, and jax.distributed knows nothing of them.
    state = jax._src.distributed.global_state
    client, state.client = state.client, None
    assert not jax.distributed.is_initialized()
    calls = [lambda: next(iter(early)), lambda: list(peeked), lambda: Loader(Numbers(4), 2)]
    found["pod"] = [str(Process.current()), *map(error_of, calls)]
    state.client = client
    print(json.dumps(found))
"""

TORCH = """
    import json, sys
    import torch.distributed as engine
    from feedline.adapters import adapt
    from feedline.pipeline import Loader, Process
    from feedline.tools.testing import Numbers
    ways = [iter, lambda loader: adapt(loader).get_torch_dataloader(), lambda loader: [loader.batch_at(0)]]
    early = [(way, Loader(Numbers(4), 2, process=p)) for p in (None, Process.current()) for way in ways]
    early.append((iter, Loader(Numbers(4), 2, process=Process(0, 1))))
    index, address = int(sys.argv[1]), sys.argv[2].split(",")[0]
    engine.init_process_group("gloo", "tcp://" + address, rank=index, world_size=2)
    wide = engine.init_device_mesh("cpu", (1, 2), mesh_dim_names=("data", "model"))
    tall = engine.init_device_mesh("cpu", (2, 1), mesh_dim_names=("data", "model"))

    def share(group):
        try:
            return str(Process.from_group(group))
        except (TypeError, ValueError) as error:
            return str(error)

    def first(way, loader):
        try:
            return str(next(iter(way(loader)))["id"].tolist())
        except ValueError as error:
            return str(error)

    groups = [wide["data"], wide.get_group("data"), tall["data"], engine.new_group([1]), wide, "data"]
    print(json.dumps([[share(group) for group in groups], [first(*each) for each in early]]))
    engine.barrier()
    engine.destroy_process_group()
"""


@pytest.fixture(scope="module")
def on_jax():
    return [json.loads(output.splitlines()[-1]) for output in processes(JAX, 2)]


@pytest.mark.parametrize(
    ("layout", "shares"),
    [
        ("data over hosts", [[0, 2], [1, 2]]),
        ("model over hosts", [[0, 1], [0, 1]]),
        ("sequence over hosts", [[0, 1], [0, 1]]),
        ("replicated", [[0, 1], [0, 1]]),
        ("reversed", [[1, 2], [0, 2]]),
        ("interleaved", [[0, 2], [1, 2]]),
        ("two axes", [[0, 2], [1, 2]]),
    ],
)
def test_a_share_that_fits_is_placed_and_any_other_is_refused(on_jax, layout, shares):
    for index, found in enumerate(on_jax):
        share, fitting, whole, current = found[layout]
        assert (share, fitting, whole) == (shares[index], True, True)
        assert current is True if share == [index, 2] else "Process.from_sharding" in current


def test_a_stream_gives_what_its_devices_hold(on_jax):
    assert [found["stream"] for found in on_jax] == [[8, 4]] * 2


def test_hosts_are_heeded_without_jax_distributed(on_jax):
    for index, found in enumerate(on_jax):
        current, early, peeked, unstated = found["pod"]
        assert current == f"Process(index={index}, count=2)"
        assert "on a TPU pod, jax.devices()" in early
        assert peeked == early
        assert "needs the process argument" in unstated


@pytest.fixture(scope="module")
def on_torch():
    return [json.loads(output.splitlines()[-1]) for output in processes(TORCH, 2)]


def test_a_loader_made_before_the_process_group_is_refused(on_torch):
    for _, (*assumed, chosen) in on_torch:
        assert ["Make it after init_process_group" in error for error in assumed] == [True] * 6
        assert chosen == "[0, 1]"


def test_the_share_of_a_pytorch_group(on_torch):
    (first, _), (second, _) = on_torch
    alone = "Process(index=0, count=1)"
    assert first[:3] == [alone, alone, "Process(index=0, count=2)"]
    assert second[:4] == [alone, alone, "Process(index=1, count=2)", alone]
    assert "not in that group" in first[3]
    assert "mesh['data']" in first[4]
    assert "must be a ProcessGroup" in first[5]
