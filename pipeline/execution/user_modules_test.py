"""Workers see the user's modules as the parent has them, whatever has happened to their files."""

import importlib
import os
import random
import sys
import textwrap

import numpy as np
import pytest

from feedline.pipeline import Loader, Process, materialize
from feedline.pipeline.execution._user_modules import is_users
from feedline.tools.testing import Numbers, python


@pytest.fixture
def module(tmp_path, monkeypatch):
    """Writes a module and imports it."""
    folder = tmp_path / "my-packages"
    monkeypatch.syspath_prepend(folder)
    names = []

    def write(name, code):
        file = folder / f"{name.replace('.', '/')}.py"
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(textwrap.dedent(code))
        importlib.invalidate_caches()
        names.append(name := name.removesuffix(".__init__"))
        return importlib.import_module(name)

    yield write
    for name in names:
        sys.modules.pop(name, None)


def loader(transform):
    """Its first batch is the same under any settings, so the check of that batch plays no part."""

    def later(batch, info):
        return {k: np.array([v]) for k, v in transform().items()} if info.step else batch

    return Loader(Numbers(2), 1, transform=later, workers=1, process=Process(0, 1))


def seen(batches):
    return {key: leaf.item() for key, leaf in list(batches)[1].items()}


SETTINGS = """
    import contextlib, dataclasses, enum, functools, threading
    import numpy as np

    @dataclasses.dataclass
    class Config:
        size: int = 0

    class Base:
        offset = 0
        def shifted(self): return self.offset

    class Tokenizer(Base):
        __slots__ = ()
        def shifted(self): return super().shifted()
        @property
        def size(self): return IN_PROPERTY
        @staticmethod
        def static(): return IN_STATIC

    class Lazy:
        @functools.cached_property
        def value(self): return IN_CACHED_PROPERTY

    class Locked:
        def __init__(self): self.lock, self.value = threading.Lock(), 0
        def get(self):
            with self.lock: return self.value

    class Dotted:
        def __init__(self): self.items = {"value": 0}
        def __getattr__(self, name):
            if name in self.items: return self.items[name]
            raise AttributeError(name)

    class Mode(enum.Enum):
        OFF, ON = 0, 1

    CONFIG, TABLE, WORDS, MODE = Config(), np.zeros(5000, int), {}, Mode.OFF
    LOCK, LOCKED, DOTTED, MISSING = threading.Lock(), Locked(), Dotted(), object()
    REGISTRY = {"lock": LOCK, "value": 0}
    IN_PROPERTY = IN_STATIC = IN_CACHED_PROPERTY = IN_CACHE = IN_WRAPPED = IN_LOCKED = BY_NAME = 0
    CHOICE, REMOVED = None, 0

    def default(config=CONFIG): return config.size
    def with_lock(lock=LOCK): return IN_LOCKED
    def replaced(): return 0
    def rewrapped(): return 0
    @functools.cache
    def cached(): return IN_CACHE
    @contextlib.contextmanager
    def wrapped(): yield IN_WRAPPED

    def values():
        with LOCK, wrapped() as inside:
            return {
                "dataclass": CONFIG.size, "array": TABLE[7], "dict": WORDS.get("4999", 0),
                "class attribute": Tokenizer().shifted(), "property": Tokenizer().size,
                "static": Tokenizer.static(), "cached property": Lazy().value, "enum": MODE.value,
                "beside a lock": LOCKED.get(), "in a dict with a lock": REGISTRY["value"],
                "getattr": DOTTED.value, "default": default(), "default lock": with_lock(),
                "replaced": replaced(), "rewrapped": rewrapped(), "cache": cached(),
                "wrapped": inside, "identity": int(CHOICE is MISSING),
            }
"""


def test_workers_get_what_the_program_has_set_for_each_pass(module):
    helper = module("helper", SETTINGS)
    batches = loader(helper.values)
    assert set(seen(batches).values()) == {0}
    helper.CONFIG.size = helper.TABLE[7] = helper.Base.offset = helper.LOCKED.value = 1
    helper.REGISTRY["value"] = helper.DOTTED.items["value"] = 1
    helper.WORDS.update({str(number): 1 for number in range(5000)})
    helper.MODE, helper.CHOICE, helper.replaced = helper.Mode.ON, helper.MISSING, lambda: 1
    vars(helper).update({name: 1 for name in vars(helper) if name.startswith("IN_")})
    helper.rewrapped = helper.functools.wraps(helper.rewrapped)(lambda: 1)
    ones = dict.fromkeys(helper.values(), 1)
    assert seen(batches) == ones
    assert seen(loader(helper.values)) == ones


def test_modules_that_are_reached_late_or_by_a_computed_name(module):
    module("project.__init__", "")
    names = ["lazy", "relative", "by_string", "dotted", "by_getattr", "as_data"]
    modules = [module(f"project.{name}", "X = 0\ndef get(): return X") for name in names]
    steps = module(
        "project.steps",
        """
        import importlib, project
        def lazily():
            from project.lazy import get
            from . import relative
            other = importlib.import_module("project.by_string")
            return {"a": get(), "b": relative.X, "c": other.get(), "d": project.dotted.X}
        def computed(name): return getattr(project.by_getattr, name)
        """,
    )
    for each in modules:
        each.Y = each.X = 1
    held, name = [modules[-1]], "Y"
    values = seen(
        loader(lambda: steps.lazily() | {"e": steps.computed(name), "f": vars(held[0])[name]})
    )
    assert values == dict.fromkeys("abcdef", 1)


def test_a_global_that_the_job_does_not_read_stays_behind(module):
    helper = module(
        "helper",
        """
        class Model:
            def __reduce__(self): raise SystemExit("It was pickled.")
        MODEL, X = Model(), 1
        def train(): return MODEL
        def values(): return {"x": X}
        """,
    )
    assert seen(loader(lambda: helper.values())) == {"x": 1}


EDITED = """
    import threading
    X = {0}
    class Base:
        def get(self): return {0}
    class Tokenizer(Base):
        {1}
    def values(): return {{"global": X, "method": Tokenizer().get(), "code": {0}}}
"""


@pytest.mark.parametrize("used_before", [False, True])
@pytest.mark.parametrize(
    "edit", [EDITED.format(22, "def get(self): return 3"), "def broken(", None]
)
def test_editing_a_file_changes_no_later_pass(module, edit, used_before):
    helper = module("helper", EDITED.format(1, "pass"))
    ones = {"global": 1, "method": 1, "code": 1}
    if used_before:
        assert seen(loader(helper.values)) == ones
    os.unlink(helper.__file__)
    if edit:
        with open(helper.__file__, "w") as file:
            file.write(textwrap.dedent(edit))
    assert seen(loader(helper.values)) == ones


def test_a_module_that_the_program_reloads_is_reloaded_in_the_workers(module):
    helper = module("helper", "def values(): return {'x': 1}")
    batches = loader(lambda: helper.values())
    assert seen(batches) == {"x": 1}
    module("helper", "class New: x = 2\ndef values(): return {'x': New.x}")
    importlib.reload(helper)
    assert seen(batches) == {"x": 2}


def test_results_and_errors_have_the_parents_classes(module):
    helper = module(
        "helper",
        """
        import typing
        class Pair(typing.NamedTuple):
            x: object
            y: object
        class Trouble(Exception): pass
        def transform(batch, info):
            if info.step: raise Trouble()
            return Pair(batch["id"], batch["id"])
        """,
    )
    members = dict(vars(helper.Pair))
    batches = iter(Loader(Numbers(2), 1, transform=helper.transform, workers=1))
    assert type(next(batches)) is helper.Pair
    with pytest.raises(helper.Trouble):
        next(batches)
    assert vars(helper.Pair) == members


def test_copied_generators_do_not_repeat_each_others_draws(module):
    helper = module(
        "helper",
        """
        import numpy as np
        from random import Random
        NEW, OLD, PYTHON = np.random.default_rng(), np.random.RandomState(), Random()
        def noise(batch, _): return np.array([[NEW.random(), OLD.rand(), PYTHON.random()]])
        """,
    )
    batches = Loader(Numbers(20), 1, transform=helper.noise, workers=2)
    assert len(np.unique([*batches, *batches])) == 2 * 20 * 3


def test_imported_functions_of_the_global_generators_follow_their_seeds(module):
    helper = module(
        "helper",
        """
        from random import random, uniform
        from numpy.random import rand
        def noise(batch, _): return [[random(), uniform(0, 1), rand()]]
        """,
    )

    def seed(step):
        random.seed(step)
        np.random.seed(step)

    batches = Loader(Numbers(2), 1, transform=lambda *a: np.array(helper.noise(*a)))
    got = [batch.tolist() for batch in batches.iterate(1, seed)]
    assert got == [seed(step) or helper.noise(0, 0) for step in range(2)]


def test_a_variable_that_was_removed_from_the_environment_is_gone(monkeypatch):
    monkeypatch.setenv("MY_SCALE", "2")
    batches = loader(lambda: {"scale": os.getenv("MY_SCALE", "1")})
    assert seen(batches) == {"scale": "2"}
    monkeypatch.delenv("MY_SCALE")
    assert seen(batches) == {"scale": "1"}


def test_materialize_stores_what_threads_would(module):
    helper = module("helper", "WORDS = {}\ndef token(n): return WORDS.get(n, 0)")
    helper.WORDS.update({number: number + 1 for number in range(5000)})

    def tokens(batch):
        return np.array([helper.token(number) for number in batch["id"].tolist()])

    stored = materialize(Numbers(4), tokens, workers=1)
    assert stored.read(np.arange(4)).tolist() == [1, 2, 3, 4]


def test_a_main_script_sets_its_helpers_values(module):
    helper = module("helper", SETTINGS)
    code = """
        import functools, sys
        sys.path.append(sys.argv[1])
        import numpy as np, helper
        from feedline.pipeline import Loader
        from feedline.tools.testing import Numbers
        helper.CONFIG.size, TWO = 1, 2
        @functools.wraps(helper.replaced)
        def replaced(): return TWO
        helper.replaced = replaced
        @functools.cache
        def transform(step): return np.array([[helper.default(), helper.values()["replaced"]]])
        print(*Loader(Numbers(1), 1, transform=lambda _, info: transform(info.step), workers=1))
    """
    assert python(code, os.path.dirname(helper.__file__)) == "[[1 2]]"


def test_what_is_the_users(tmp_path):
    (tmp_path / "lib-1.dist-info").mkdir()
    (tmp_path / "lib-1.dist-info/RECORD").write_text("lib/__init__.py,,\nsingle.py,,\n")
    libraries = [np.__file__, textwrap.__file__, tmp_path / "lib/a/b.py", tmp_path / "single.py"]
    assert not any(is_users(str(file)) for file in libraries)
    assert is_users(str(tmp_path / "mine.py"))
    assert is_users(str(tmp_path / "site-packages/mine.py"))
