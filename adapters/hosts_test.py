"""Real processes on loopback, under each engine."""

import json
import signal

import numpy as np
import pytest

from feedline.pipeline import Loader
from feedline.tools.testing import Numbers, ids_of, processes, python

# Each engine defines `batches(adapter)`, which yields every global batch after a collective on it.
ENGINES = {
    "jax": """
        import jax
        from jax.experimental import multihost_utils
        jax.config.update("jax_num_cpu_devices", 2)
        jax.distributed.initialize(
            address, count, index, cluster_detection_method="deactivate", coordinator_bind_address=address
        )
        process = Process.current()
        mesh = jax.sharding.Mesh(np.array(jax.devices()), ["data"])

        def batches(adapter):
            sharding = jax.NamedSharding(mesh, jax.sharding.PartitionSpec("data"))
            for batch in adapter.get_jax_iterator(sharding):
                assert batch["id"].shape == (12,) and len(batch["id"].addressable_shards) == 2
                yield multihost_utils.process_allgather(batch, tiled=True)
    """,
    "torch": """
        import torch, torch.distributed as engine
        engine.init_process_group("gloo", "tcp://" + address, rank=index, world_size=count)
        atexit.register(engine.destroy_process_group)  # Or gloo's threads may abort the exit.
        process = Process.current()

        def gathered(part):
            parts = [torch.empty_like(part) for _ in range(count)]
            engine.all_gather(parts, part)
            return torch.cat(parts).numpy()

        def batches(adapter):
            for batch in adapter.get_torch_dataloader(device="cpu"):
                yield {name: gathered(part) for name, part in batch.items()}
    """,
    "tensorflow": """
        cluster = {"cluster": {"worker": addresses}, "task": {"type": "worker", "index": index}}
        os.environ["TF_CONFIG"] = json.dumps(cluster)
        import tensorflow as tf
        strategy = tf.distribute.MultiWorkerMirroredStrategy()
        process = Process(index, count)

        def batches(adapter):
            for batch in adapter.get_tf_dataset(strategy):
                parts = {name: strategy.run(tf.cast, (part, tf.int64)) for name, part in batch.items()}
                yield {name: strategy.gather(part, 0).numpy() for name, part in parts.items()}
    """,
}
START = """
        import atexit, json, os, pathlib, signal, sys, time
        import numpy as np
        from feedline.adapters import adapt
        from feedline.pipeline import Loader, Process
        from feedline.tools.testing import Numbers
        index, addresses, folder = int(sys.argv[1]), sys.argv[2].split(","), pathlib.Path(sys.argv[3])
        count, address, last = len(addresses), addresses[0], int(sys.argv[4])
"""
TRAIN = """
        options = {"shuffle": True, "epochs": 2, "remainder": "pad", "process": process}
        loader = Loader(Numbers(50), global_batch_size=12, **options)
        if (folder / "state").exists():
            loader.load_state_dict(json.loads((folder / "state").read_text()))
        for batch in batches(adapt(loader)):
            print("ids", json.dumps(batch["id"][batch["_mask"].astype(bool)].tolist()), flush=True)
            if loader.step == last:
                if not index:
                    (folder / "state").write_text(json.dumps(loader.state_dict()))
                (folder / f"done{index}").touch()
                while len(list(folder.glob("done*"))) < count:
                    time.sleep(0.01)
                os.kill(os.getpid(), signal.SIGKILL)
"""


def run(engine, count, folder, last=-1):
    code = START + ENGINES[engine].rstrip(" ") + TRAIN
    outputs = processes(code, count, folder, last, status=0 if last < 0 else -signal.SIGKILL)
    seen = [
        [json.loads(line[4:]) for line in output.splitlines() if line.startswith("ids ")]
        for output in outputs
    ]
    assert all(each == seen[0] for each in seen)
    return seen[0]


def expected():
    return [ids_of([batch]) for batch in Loader(Numbers(50), 12, shuffle=True, epochs=2)]


@pytest.mark.parametrize("engine", ["jax", "torch"])
def test_a_run_killed_on_two_processes_resumes_on_three(engine, tmp_path):
    seen = run(engine, 2, tmp_path, last=7) + run(engine, 3, tmp_path)
    assert seen == expected()
    assert np.bincount(np.concatenate(seen)).tolist() == [2] * 50


def test_two_tensorflow_workers(tmp_path):
    assert run("tensorflow", 2, tmp_path) == expected()


def test_replicas_of_one_tensorflow_worker():
    code = """
        import numpy as np, tensorflow as tf
        from feedline.adapters import adapt
        (cpu,) = tf.config.list_physical_devices("CPU")
        tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * 2)
        strategy = tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"])
        dataset = adapt(np.arange(5), batch_size=4).get_tf_dataset(strategy)
        print([[part.numpy().tolist() for part in batch.values] for batch in dataset])
        print([batch.tolist() for batch in adapt(dataset).get_numpy_iterator()])
    """
    assert python(code).splitlines() == ["[[[0, 1], [2, 3]], [[4], []]]", "[[0, 1, 2, 3], [4]]"]


def test_jax_shards_over_the_devices_of_one_process():
    code = """
        import jax, numpy as np, pytest, scipy.sparse
        from feedline.adapters import adapt
        jax.config.update("jax_num_cpu_devices", 2)
        mesh = jax.sharding.Mesh(np.array(jax.devices()), ["data"])
        split = jax.NamedSharding(mesh, jax.sharding.PartitionSpec("data"))
        whole = jax.NamedSharding(mesh, jax.sharding.PartitionSpec())
        data = {"a": np.arange(5), "b": (np.arange(5), scipy.sparse.eye(5, dtype="float32"))}
        batches = adapt(data, batch_size=4).get_jax_iterator({"a": whole, "b": split})
        batch = next(batches)
        assert (batch["a"].sharding, batch["b"][0].sharding, batch["b"][1].data.shape[0]) == (whole, split, 4)
        print(batch["b"][1].todense().diagonal().tolist())
        with pytest.raises(ValueError, match="remainder='pad'"):
            next(batches)
    """
    assert python(code) == "[1.0, 1.0, 1.0, 1.0]"
