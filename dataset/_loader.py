"""The Loader of a Dataset, with a method for each framework."""

from typing import Any, Unpack

from feedline import adapters, pipeline
from feedline.dataset._options import AdapterOptions


class DatasetLoader(pipeline.Loader):
    """A `Loader` that also gives its batches in each framework's own types.

    Each method calls a getter of `adapters.adapt(loader, **options)`, which describes the arguments.
    The results share this Loader's position, so its `state_dict` resumes them.
    """

    def to_torch(
        self,
        *,
        device: Any = None,
        pin_memory: bool = False,
        prefetch: int = 2,
        num_workers: int = 0,
        **options: Unpack[AdapterOptions],
    ) -> Any:
        """Returns a PyTorch `DataLoader` of tensors, as `DataAdapter.get_torch_dataloader` does."""
        return adapters.adapt(self, **options).get_torch_dataloader(
            device=device, pin_memory=pin_memory, prefetch=prefetch, num_workers=num_workers
        )

    def to_jax(
        self, sharding: Any = None, *, prefetch: int = 2, **options: Unpack[AdapterOptions]
    ) -> adapters.BatchIterator:
        """Returns an iterator over one pass, as `DataAdapter.get_jax_iterator` does."""
        return adapters.adapt(self, **options).get_jax_iterator(sharding, prefetch=prefetch)

    def to_tf(
        self,
        strategy: Any = None,
        *,
        static_shapes: bool = False,
        **options: Unpack[AdapterOptions],
    ) -> Any:
        """Returns a `tf.data.Dataset`, as `DataAdapter.get_tf_dataset` does."""
        return adapters.adapt(self, **options).get_tf_dataset(strategy, static_shapes=static_shapes)

    def to_keras(self, *, static_shapes: bool = True, **options: Unpack[AdapterOptions]) -> Any:
        """Returns what Keras's `fit` takes, as `DataAdapter.get_keras_dataset` does."""
        return adapters.adapt(self, **options).get_keras_dataset(static_shapes=static_shapes)

    def to_ray(self, **options: Unpack[AdapterOptions]) -> Any:
        """Returns a `ray.data.Dataset` of one pass, as `DataAdapter.get_ray_dataset` does."""
        return adapters.adapt(self, **options).get_ray_dataset()
