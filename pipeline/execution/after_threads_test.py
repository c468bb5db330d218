"""Workers are safe in a program whose libraries have started threads, where a fork is not."""

from feedline.tools.testing import python


def test_workers_use_jax_after_the_parent_has():
    code = """
        import warnings
        import grpc, jax.numpy as jnp, numpy as np
        from concurrent.futures import ThreadPoolExecutor
        from feedline.pipeline import Loader
        from feedline.tools.testing import Numbers, ids_of
        warnings.filterwarnings("error", ".*fork.*")
        server = grpc.server(ThreadPoolExecutor(1))
        server.add_insecure_port("127.0.0.1:0")
        server.start()
        offset = int(jnp.arange(5).sum())
        add = lambda batch, _: {"id": np.asarray(jnp.asarray(batch["id"]) + offset)}
        print(ids_of(Loader(Numbers(4), 2, transform=add, workers=2)))
        server.stop(0)
    """
    assert python(code, JAX_PLATFORMS="cpu") == "[10, 11, 12, 13]"
