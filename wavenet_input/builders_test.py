"""What the builders add to the original, and how they refuse bad input."""

import itertools
import pickle

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from feedline import core, records
from feedline.core import batches
from feedline.pipeline import Loader, Map, Mixture, Process, Subset
from feedline.tools.testing import Numbers, assert_same
from feedline.tools.testing.record_files import flip_byte, write_examples, write_light_curves
from feedline.wavenet_input import KeplerLightCurves, SyntheticTransits, TFRecordDataset

LENGTHS = st.lists(st.integers(0, 40), min_size=1, max_size=25)


class InPython(KeplerLightCurves):
    def create_example_parser(self):
        return super().create_example_parser().__call__


def first(loader, count=12):
    return list(itertools.islice(loader, count))


def unmasked(batch):
    return {name: leaf for name, leaf in batch.items() if name != "_mask"}


@settings(max_examples=150)
@given(
    lengths=LENGTHS,
    kind=st.sampled_from([KeplerLightCurves, InPython]),
    mode=st.sampled_from(["train", "eval"]),
    count=st.sampled_from([2, 3, 6]),
    config=st.fixed_dictionaries(
        {
            "max_length": st.sampled_from([7, 30]),
            "random_window": st.booleans(),
            "tile_windows": st.booleans(),
            "length_buckets": st.sampled_from([None, [4, 16]]),
        }
    ),
)
def test_processes_share_one_global_batch_and_resume(
    tmp_path_factory, lengths, kind, mode, count, config
):
    builder = kind(write_light_curves(tmp_path_factory.mktemp("data") / "a", lengths), mode, config)
    expected = first(builder.build(6, seed=3))
    loaders = [
        builder.build(global_batch_size=6, seed=3, process=Process(i, count)) for i in range(count)
    ]
    found = [batches.concatenate(step) for step in zip(*map(first, loaders), strict=True)]
    assert_same(
        [unmasked(batches.take(each, each.get("_mask", slice(None)))) for each in found], expected
    )
    resumed = pickle.loads(pickle.dumps(builder)).build(3, seed=3, process=Process(1, 2))
    resumed.load_state_dict(loaders[0].state_dict(len(found) - 1))
    assert_same(next(iter(resumed)), batches.take(found[-1], slice(3, 6)))


@given(LENGTHS, st.integers(1, 12), st.data(), st.booleans())
def test_tiles_count_every_step_exactly_once(tmp_path_factory, lengths, width, data, use_tpu):
    path = write_light_curves(tmp_path_factory.mktemp("data") / "a", lengths)
    overlap = data.draw(st.integers(0, width - 1))
    config = {"max_length": width, "tile_windows": True, "tile_overlap": overlap}

    def weighed(loader):
        return [
            (row["example_id"], *step)
            for batch in loader
            for row in batches.unstack(batch, len(batch["time"]))
            for step in np.hstack([row["time"], row["autoregressive_input"]])[
                row["weights"][:, 0] > 0
            ]
        ]

    whole = KeplerLightCurves(path, "eval", {"max_length": None}).build(4)
    assert weighed(KeplerLightCurves(path, "eval", config, use_tpu).build(4)) == weighed(whole)


def test_a_tile_begins_with_context_of_no_weight(tmp_path):
    path = write_examples(
        tmp_path / "a", [{"time": [*range(8)], "flux": [0] * 8, "mask": [1] * 8, "kepler_id": 1}]
    )
    (batch,) = KeplerLightCurves(
        path, "eval", {"max_length": 4, "tile_windows": True, "tile_overlap": 1}
    ).build(9)
    assert batch["time"][..., 0].tolist() == [[0, 1, 2, 3], [3, 4, 5, 6], [6, 7, 0, 0]]
    assert batch["weights"][..., 0].tolist() == [[1, 1, 1, 1], [0, 1, 1, 1], [0, 1, 0, 0]]
    assert batch["conditioning_stack"][:2].all()


def test_random_windows_start_anywhere_in_training_only(tmp_path):
    path, config = (
        write_light_curves(tmp_path / "a", [10]),
        {"max_length": 4, "random_window": True},
    )
    times = KeplerLightCurves(path, "train", config).build(700).batch_at(0)["time"][..., 0]
    assert (np.diff(times) == 1).all()
    assert np.bincount(times[:, 0].astype(int) - 1).tolist() == pytest.approx([100] * 7, abs=40)
    assert KeplerLightCurves(path, "eval", config).build(1).batch_at(0)["time"][0, 0] == 1


@pytest.mark.parametrize("kind", [KeplerLightCurves, InPython])
def test_windows_that_hold_data_are_equally_likely(tmp_path, kind):
    curves = [
        {"time": np.arange(20.0), "flux": np.arange(20.0), "mask": mask, "kepler_id": star}
        for star, mask in enumerate([np.isin(np.arange(20), [0, 9, 19]), [0] * 20])
    ]
    path, config = write_examples(tmp_path / "a", curves), {"max_length": 4, "random_window": True}
    plain, loader = (
        kind(path, "train", config | {"skip_empty_windows": skip}).build(1200)
        for skip in (False, True)
    )
    before, batch = plain.batch_at(1), loader.batch_at(1)
    assert_same(loader.batch_at(1), batch)  # Now it is padded while it is read.
    starts = batch["time"][batch["example_id"] == 0, 0, 0].astype(int)
    expected = 100 * np.isin(np.arange(17), [0, 6, 7, 8, 9, 16])
    assert np.bincount(starts) == pytest.approx(expected, rel=0.35)
    assert_same(batch["autoregressive_input"], batch["time"])
    kept = before["weights"].any((1, 2)) | (before["example_id"] == 1)
    assert_same(batches.take(batch, kept), batches.take(before, kept))
    assert plain.source.fingerprint != loader.source.fingerprint


@pytest.mark.parametrize("use_tpu", [False, True])
def test_buckets_keep_to_few_shapes_and_lose_no_example(tmp_path, use_tpu):
    lengths = np.random.default_rng(0).integers(1, 50, 403)
    config = {"max_length": 40, "length_buckets": [10, 20, 99]}
    found = first(
        KeplerLightCurves(
            write_light_curves(tmp_path / "a", lengths), "train", config, use_tpu
        ).build(8),
        403,
    )
    widths = [batch["time"].shape[1] for batch in found]
    assert set(widths) == {10, 20, 40}
    assert np.mean(widths) < 32
    assert widths[:50] != sorted(widths[:50])
    ids = np.concatenate([batch["example_id"] for batch in found]).reshape(8, 403)
    assert (np.sort(ids) == np.arange(403)).all()


def test_training_shuffles_everything_by_its_seed(tmp_path):
    builder = KeplerLightCurves(
        write_light_curves(tmp_path / "a", [1] * 3000), "train", {"shuffle_values_buffer": 2}
    )
    one, same, other = (
        builder.build(50, seed=seed).batch_at(0)["example_id"].tolist() for seed in (1, 1, 2)
    )
    assert one == same != other
    assert max(one) > 2000


@pytest.mark.parametrize("rows", ["inputs", "stored", "bytes"])
def test_another_source(tmp_path, rows):
    path = write_light_curves(tmp_path / "a", [2, 5, 3])

    class Other(TFRecordDataset):
        stored_features = (
            None
            if rows == "inputs"
            else {"autoregressive_input": "flux", "conditioning_stack": "time"}
        )

        def create_source(self):
            if rows == "bytes":
                return Map(records.RecordSource(path), np.copy)
            rename = lambda b: {"autoregressive_input": b["flux"], "conditioning_stack": b["time"]}  # noqa: E731
            return Map(records.ExampleSource(path), rename if rows == "inputs" else dict)

    (found,), (kepler,) = (kind(path, "eval").build(3) for kind in (Other, KeplerLightCurves))
    assert_same(found["autoregressive_input"], kepler["autoregressive_input"])
    assert_same(found["weights"], np.float32(kepler["time"] > 0))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"flux": [1.0]}, "flux has 1, mask has 2"),
        ({"mask": None}, "'mask' is missing"),
        ({"time": ["a", "b"]}, "'time' holds strings"),
        ({"kepler_id": 2**31}, "fits int32, but it is 2147483648"),
        ({"kepler_id": [1, 2]}, "must be one integer"),
    ],
)
def test_a_bad_record_is_named(tmp_path, change, message):
    good = {"time": [1.0, 2.0], "flux": [1.0, 2.0], "mask": [1, 1], "kepler_id": 1}
    path = write_examples(tmp_path / "a", [good, good | change])
    source = KeplerLightCurves(path, "eval", {"max_length": 2}).build(2).source
    for _ in range(2):  # The second time, after a batch of the full width.
        with pytest.raises(core.DataError, match=f"/a: record 1 .*{message}"):
            source.read([0, 1])
        source.read([0])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"conditioning_stack": None}, "must contain all of"),
        ({"labels": [1]}, "can only contain"),
        ({"weights": 1.0}, "1D or 2D"),
        ({"weights": [[[1.0]]]}, "1D or 2D"),
        ({"weights": [1.0, 1.0]}, "same length"),
        ({"example_id": [1, 2]}, "should be a scalar"),
    ],
)
def test_a_parsers_bad_result_is_refused(change, message):
    inputs = {"autoregressive_input": [1.0], "conditioning_stack": [1.0]} | change

    class Bad(TFRecordDataset):
        def create_source(self):
            return Numbers(2)

        def create_example_parser(self):
            return lambda _: {name: value for name, value in inputs.items() if value is not None}

    with pytest.raises(ValueError, match=message):
        list(Bad("", "eval").build(2))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"file_pattern": "nothing-*"}, "Found no input files matching nothing"),
        ({"mode": "test"}, "mode must be"),
        ({"config_overrides": {"max_lenght": 1}}, "Did you mean 'max_length'"),
        ({"config_overrides": {"max_length": -1}}, "max_length must be"),
        (
            {"config_overrides": {"max_length": None}, "use_tpu": True},
            "max_length is required when using TPU",
        ),
        ({"config_overrides": {"tile_windows": True, "tile_overlap": 1024}}, "from 0 to 1023"),
        ({"config_overrides": {"skip_empty_windows": True}}, "needs config.random_window"),
        ({"config_overrides": {"length_buckets": [8, 4]}}, "increasing"),
    ],
)
def test_bad_settings_are_refused(tmp_path, options, message):
    with pytest.raises(ValueError, match=message):
        KeplerLightCurves(
            **{"file_pattern": write_light_curves(tmp_path / "a", [1]), "mode": "eval", **options}
        ).build(1)


def test_synthetic_transits_follow_their_settings():
    config = {
        "period_range": (2, 2),
        "amplitude_range": (4, 4),
        "threshold_ratio_range": (0.5, 0.5),
        "phase_range": (0, 0),
        "light_curve_time_range": (0, 4),
        "light_curve_num_points": 9,
    }
    clean = (
        SyntheticTransits(config | {"noise_sd_range": (0, 0), "mask_probability": 0})
        .build(1)
        .batch_at(0)
    )
    assert clean["autoregressive_input"][0, :, 0] == pytest.approx([0, 0, 0, -2, 0, 0, 0, -2, 0])
    noisy = SyntheticTransits(config).build(2000).batch_at(0)
    kept = noisy["weights"] == 1
    assert kept.mean() == pytest.approx(0.9, abs=0.01)
    assert (noisy["autoregressive_input"] - clean["autoregressive_input"])[
        kept
    ].std() == pytest.approx(0.1, abs=0.005)
    assert not noisy["autoregressive_input"][~kept].any()
    with pytest.raises(ValueError, match="period_range must be"):
        SyntheticTransits({"period_range": (0, 1)}).build(1)


def test_synthetic_transits_are_repeatable_on_any_processes():
    whole, other = (SyntheticTransits().build(4, seed=seed).batch_at(7) for seed in (0, 1))
    parts = [SyntheticTransits().build(2, process=Process(i, 2)).batch_at(7) for i in range(2)]
    assert_same(batches.concatenate(parts), whole)
    assert whole["weights"].shape == (4, 1000, 1)
    assert (whole["weights"] != other["weights"]).any()


def _windows(path, lengths, first=0):
    write_light_curves(path, lengths, first)
    return (
        KeplerLightCurves(path, "train", {"max_length": 64, "random_window": True}).build(1).source
    )


@pytest.mark.parametrize(
    "wrap",
    [
        lambda a, b: Subset(a, range(2, 20)),
        lambda a, b: Mixture({"a": a}),
        lambda a, b: Mixture({"a": a, "b": b}),
        lambda a, b: Map(Mixture({"a": Subset(a, range(20)), "inner": Mixture({"b": b})}), dict),
    ],
)
def test_wrapped_curves_keep_random_windows_and_one_width_on_all_hosts(tmp_path, wrap):
    source = wrap(
        _windows(tmp_path / "a", [*range(5, 22), 300, 300, 300]),
        _windows(tmp_path / "b", range(3, 50), 100),
    )
    options = {"global_batch_size": 4, "shuffle": True, "epochs": None}
    whole = [Loader(source, **options).batch_at(step) for step in range(30)]
    hosts = [Loader(source, process=Process(index, 4), **options) for index in range(4)]
    assert_same(
        [batches.concatenate([host.batch_at(step) for host in hosts]) for step in range(30)], whole
    )
    assert len({batch["time"].shape[1] for batch in whole}) > 3
    assert len({start for batch in whole for start in batch["time"][:, 0, 0].tolist()}) > 3


def test_a_damaged_curve_is_skipped_on_every_host_alike(tmp_path):
    path = write_light_curves(tmp_path / "a", range(5, 13))
    flip_byte(path, 30)
    source = KeplerLightCurves(path, "eval").build(1).source
    hosts = [
        Loader(source, 2, process=Process(n, 2), skip_damaged=True).batch_at(0) for n in range(2)
    ]
    assert [(b["_mask"].tolist(), b["time"].shape[1]) for b in hosts] == [
        ([False, True], 8),
        ([True, True], 8),
    ]


@given(LENGTHS, st.sampled_from([3, 20]), st.booleans(), st.sampled_from(["train", "eval"]))
def test_a_batch_does_not_depend_on_the_one_before(tmp_path_factory, lengths, longest, tiled, mode):
    """After a batch of the full width, the next is padded while it is read."""
    path = write_light_curves(tmp_path_factory.mktemp("data") / "a", [40, 40, *lengths])
    config = {"max_length": longest, "random_window": True, "tile_windows": tiled}
    config["tile_overlap"] = int(tiled)
    found, expected = (kind(path, mode, config).build(2) for kind in (KeplerLightCurves, InPython))
    assert_same(first(found), first(expected))


def test_damage_is_found_after_a_batch_of_the_full_width(tmp_path):
    path = write_light_curves(tmp_path / "a", [9, 9, 9])
    flip_byte(path, path.stat().st_size - 10)
    source = KeplerLightCurves(path, "eval", {"max_length": 4}).build(1).source
    assert [source.read([n])["example_id"].tolist() for n in (0, 1)] == [[0], [1]]
    with pytest.raises(core.DamagedRecordError, match="record 2"):
        source.read([1, 2])


@pytest.mark.parametrize("longest", [512, 520])
def test_large_batches_are_the_same_written_past_the_caches(tmp_path, longest):
    lengths = np.random.default_rng(0).integers(0, 700, 200).tolist()
    curves = [
        {"time": np.arange(n) + star, "flux": np.arange(n) / 7, "mask": np.arange(n) % 128}
        | {"kepler_id": star}
        for star, n in enumerate(lengths)
    ]
    path, config = write_examples(tmp_path / "a", curves), {"max_length": longest}
    config["random_window"] = True
    found, expected = (
        kind(path, "train", config).build(64) for kind in (KeplerLightCurves, InPython)
    )
    assert_same(first(found, 6), first(expected, 6))


def test_a_mixture_as_the_source_is_refused():
    class Mixed(KeplerLightCurves):
        def create_source(self):
            return Mixture({"a": Numbers(3), "b": Numbers(30)}, {"a": 9, "b": 1})

    with pytest.raises(core.ArgumentError, match="lose its weights"):
        Mixed("", "train").build(2)
