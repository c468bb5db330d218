"""AstroWaveNet's dataset builders."""

import abc
from typing import Any, ClassVar

from feedline import core, pipeline, records
from feedline.wavenet_input._config import Config
from feedline.wavenet_input._readers import Layout, Parser, RecordReader, StoredFeatures
from feedline.wavenet_input._windows import WindowSource


class NoInputFilesError(core.NotFoundError, ValueError):
    """A pattern matches no file. AstroWaveNet's callers catch that as a ValueError."""


class DatasetBuilder(abc.ABC):
    """The base class of the builders. A builder holds settings, and its `build` makes a `Loader`.

    Args:
        config_overrides: A dict or an `ml_collections.ConfigDict` that overrides some keys of
            `default_config()`. An unknown key is an error.

    Attributes:
        config: The settings, which can be read and set as attributes or as items.
    """

    def __init__(self, config_overrides: Any = None) -> None:
        self.config = Config.of(self.default_config(), config_overrides)

    @staticmethod
    def default_config() -> dict[str, Any]:
        """Returns every setting with its default. A subclass may add to those of its base class."""
        return {}

    @abc.abstractmethod
    def build(
        self,
        batch_size: int | None = None,
        *,
        global_batch_size: int | None = None,
        seed: int = 0,
        process: pipeline.Process | None = None,
    ) -> pipeline.Loader:
        """Returns a `Loader` whose batches are dicts of arrays of shape `[rows, steps, channels]`.

        Args:
            batch_size: The number of rows for each process. Give this or `global_batch_size`.
            global_batch_size: The number of rows for all processes together.
            seed: The seed for everything that is random, such as the shuffle and the windows.
            process: This process's index and the number of processes, in distributed training.
        """


class TFRecordDataset(DatasetBuilder):
    """Builds padded, weighted batches from sequences in TFRecord files.

    A subclass either sets `stored_features` or overrides `create_example_parser`. Each example must
    have the inputs `autoregressive_input` and `conditioning_stack`, and may have `weights`, `time`
    and `example_id`.

    Args:
        file_pattern: The files, as a path, a glob or a list of those.
        mode: `"train"` gives full, shuffled batches endlessly. `"eval"`, `"infer"` and `"predict"`
            give one epoch, in order.
        config_overrides: A dict or an `ml_collections.ConfigDict` that overrides some keys of
            `default_config()`.
        use_tpu: Whether to pad batches to a fixed shape, so that a compiled model is not
            recompiled. It does not need a TPU.

    Attributes:
        stored_features: Maps each input to the name of the stored feature that fills it, or to a
            list of names, which become its channels.
        file_pattern: The argument of that name.
        mode: The argument of that name.
        use_tpu: The argument of that name.
    """

    stored_features: ClassVar[StoredFeatures | None] = None

    def __init__(
        self,
        file_pattern: records.Patterns,
        mode: str,
        config_overrides: Any = None,
        use_tpu: bool = False,
    ) -> None:
        super().__init__(config_overrides)
        core.check_choice("mode", mode, ["train", "eval", "infer", "predict"])
        if hasattr(self, "file_reader"):
            raise core.ArgumentTypeError(
                f"{type(self).__name__} has a file_reader(), which is not used. "
                "Override create_source() instead."
            )
        self.config = Config(TFRecordDataset.default_config() | self.config)
        self.file_pattern = file_pattern
        self.mode = mode
        self.use_tpu = use_tpu

    @staticmethod
    def default_config() -> dict[str, Any]:
        """Returns every setting with its default.

        * `max_length`: the most time steps in a row. `None` or 0 means no limit.
        * `shuffle_values_buffer`: 0 turns off shuffling. Any other value shuffles all examples.
        * `num_parallel_parser_calls`: the most threads that read and parse.
        * `batches_buffer_size`: the most batches that are prepared in advance.
        * `random_window`: in training, start each row at a random time step.
        * `skip_empty_windows`: with `random_window`, draw only windows in which some step has weight.
        * `tile_windows`: outside training, cut each example into as many rows as cover it.
        * `tile_overlap`: the time steps that a tile repeats from the one before, at zero weight.
        * `length_buckets`: lengths by which examples are grouped into batches and padded.
        """
        return {
            "max_length": 1024,
            "shuffle_values_buffer": 1000,
            "num_parallel_parser_calls": 4,
            "batches_buffer_size": None,
            "random_window": False,
            "skip_empty_windows": False,
            "tile_windows": False,
            "tile_overlap": 0,
            "length_buckets": None,
        }

    def create_source(self) -> core.Source:
        """Returns the source whose rows are given to the parser. Override it to read other formats."""
        try:
            return records.RecordSource(self.file_pattern)
        except core.NotFoundError as error:
            raise NoInputFilesError(
                f"Found no input files matching {self.file_pattern}. {error}"
            ) from None

    def create_example_parser(self) -> Parser:
        """Returns a function that turns one record into a dict of inputs.

        The default follows `stored_features`, and lets whole batches be parsed in native code. A
        function of your own must be pure and thread-safe.
        """
        if self.stored_features is not None:
            return Layout(self.stored_features)
        if type(self).create_source is not TFRecordDataset.create_source:
            return dict  # The source's rows are the inputs already.
        raise core.ArgumentTypeError(
            f"{type(self).__name__} must set stored_features, or override create_example_parser()."
        )

    def build(
        self,
        batch_size: int | None = None,
        *,
        global_batch_size: int | None = None,
        seed: int = 0,
        process: pipeline.Process | None = None,
    ) -> pipeline.Loader:
        """Returns a `Loader` over the files. The arguments are those of `DatasetBuilder.build`."""
        config, training = self.config, self.mode == "train"
        reader = RecordReader(self.create_source(), self.create_example_parser)
        source = WindowSource(reader, config, training, self.use_tpu)
        threads = config.integer("num_parallel_parser_calls", least=-1)
        # -1 is tf.data's AUTOTUNE. The native parser is CPU-bound, so extra threads do not help.
        if threads < 1 or (reader.native and threads > core.usable_cpus()):
            threads = core.usable_cpus()
        count = process.count if isinstance(process, pipeline.Process) else 1
        return pipeline.Loader(
            source,
            batch_size,
            global_batch_size=global_batch_size,
            shuffle=training and config.integer("shuffle_values_buffer") > 0,
            seed=seed,
            epochs=None if training else 1,
            # Processes can split a short last batch only if it is padded.
            remainder="pad" if not training and (self.use_tpu or count > 1) else "keep",
            process=process,
            threads=threads,
            prefetch=config.integer("batches_buffer_size") or None,
            length_buckets=source.widths if config.length_buckets is not None else None,
        )


class KeplerLightCurves(TFRecordDataset):
    """Builds batches from the records that `feedline lightcurves convert` writes, from any telescope.

    The flux becomes `autoregressive_input`, and the mask becomes both `conditioning_stack` and
    `weights`. Batches also have `time`, and the star's number as `example_id`. The arguments are
    those of `TFRecordDataset`.
    """

    stored_features: ClassVar[StoredFeatures | None] = {
        "autoregressive_input": "flux",
        "conditioning_stack": "mask",
        "weights": "mask",
        "time": "time",
        "example_id": "kepler_id",
    }
