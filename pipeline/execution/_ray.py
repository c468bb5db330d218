"""Calls a function on the Ray cluster that the program is connected to."""

import operator
from collections.abc import Callable, Iterator
from typing import Any

from feedline import core

_MOST_TASKS = 512


class OnRay:
    """A function whose calls run on the cluster. Their results come back through Ray's object store.

    Attributes:
        tasks: How many calls at a time keep the cluster busy.
    """

    def __init__(self, function: Callable[..., Any]) -> None:
        from feedline.pipeline.execution._pickling import with_module_values  # Slow to import.

        self._ray = ray = core.require("ray", 'engine="ray"')
        # Ray's pickler alone would leave behind what the program has set in its own modules.
        by_value = ray.cloudpickle.list_registry_pickle_by_value()
        self._function = ray.put(with_module_values(function, by_value))
        self._call, self._stream = (
            ray.remote(lambda *call: operator.call(*call)),
            ray.remote(_items),
        )
        self.tasks = max(2, min(int(ray.cluster_resources().get("CPU", 1)), _MOST_TASKS))

    def __call__(self, *arguments: Any) -> Any:
        return self._get(self._call.remote(self._function, *arguments))

    def stream(self, *arguments: Any) -> Iterator[Any]:
        """Yields the items of a generator function as they are made. Closing it cancels the call."""
        references = self._stream.remote(self._function, *arguments)
        try:
            yield from map(self._get, references)
        except BaseException:
            self._ray.cancel(references)
            raise

    def _get(self, reference: Any) -> Any:
        try:
            return self._ray.get(reference)
        except self._ray.exceptions.RayTaskError as error:
            raise error.cause from error


def _items(function: Callable[..., Iterator[Any]], *arguments: Any) -> Iterator[Any]:
    # Ray sends values into this generator, which `yield from` would pass on.
    for item in function(*arguments):  # noqa: UP028
        yield item
