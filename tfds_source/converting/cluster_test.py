"""Converting and indexing on a local Ray cluster, in a process that has no network but loopback."""

from feedline.tools.testing import python

PROGRAM = """
    from feedline.tools.testing import keep_to_loopback
    keep_to_loopback()
    import functools, os, pathlib, sys, tarfile, tempfile
    import numpy as np, ray
    from feedline import core, formats, pipeline
    from feedline.tfds_source import convert_dataset, write_index

    os.environ["PYTHONPATH"] = os.pathsep.join(sys.path)
    driver, root = os.getpid(), pathlib.Path(sys.argv[1])

    def checked(batch):
        if 700 in batch["n"]:
            raise core.DamagedDataError(f"It is cut {'here' if os.getpid() == driver else 'there'}.")
        return batch

    def files(engine):
        source = pipeline.Map(formats.ArraySource({"n": np.arange(900)}), checked)
        done = convert_dataset(source, "d", root / engine, skip_bad=True, num_shards=3, engine=engine)
        print(*done.skipped)
        os.unlink(f"{done.info.data_dir}/feedline.index")
        write_index(done.info, engine=engine)
        shards = formats.Tar(formats.Input(root / "*.tar"))
        on_engine = functools.partial(pipeline.map_in_order, engine=engine)
        (index,) = shards.write_index(shards.files, f"{root}/{engine}-tar", map_files=on_engine)
        written = {path.name: path.read_bytes() for path in (root / engine / "d/1.0.0").iterdir()}
        return pathlib.Path(index).read_bytes(), written

    for number in range(2):
        with tarfile.open(root / f"{number}.tar", "w") as shard:
            shard.addfile(tarfile.TarInfo(f"{number}.txt"))

    # Its sockets' paths must be short.
    with tempfile.TemporaryDirectory(dir="/tmp") as scratch:
        local = {"include_dashboard": False, "_node_ip_address": "127.0.0.1", "_temp_dir": scratch}
        ray.init(num_cpus=2, object_store_memory=100 << 20, log_to_driver=False, **local)
        on_ray = files("ray")
        ray.shutdown()
    print(on_ray == files("local"))
"""


def test_ray_gives_the_same_files(tmp_path):
    there, here, same = python(PROGRAM, tmp_path).splitlines()[-3:]
    assert there == "row 700 of 'train': It is cut there."
    assert (here, same) == ("row 700 of 'train': It is cut here.", "True")
