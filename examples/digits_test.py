"""The digits example trains with no framework, and leaves its dataset where a DataSource finds it."""

import re

from feedline.examples import digits
from feedline.tfds_source import DataSource
from feedline.tools.testing import python


def test_it_learns_with_no_framework(tmp_path, monkeypatch):
    monkeypatch.setenv("TFDS_DATA_DIR", str(tmp_path))
    code = """
        import runpy, sys
        try:
            runpy.run_path(sys.argv.pop(), run_name="__main__")
        finally:
            assert not {"tensorflow", "jax", "torch"} & sys.modules.keys()
    """
    printed = python(code, digits.__file__)
    assert float(re.search(r"accuracy: ([\d.]+)%", printed)[1]) > 95
    assert re.search(r"[\d,]+ examples a second", printed)
    assert len(DataSource("digits", "train")) == 1797

    (own := tmp_path / "digits/1.0.0/notes.txt").touch()
    python(code, "--epochs=1", digits.__file__)
    assert own.exists(), "A second run replaced the dataset in the standard folder."
