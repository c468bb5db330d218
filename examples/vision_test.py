"""The ViT recipe's strings train a model, with no TensorFlow."""

import re
from pathlib import Path

from feedline.tools.testing import python


def test_it_learns_with_no_tensorflow(tmp_path):
    code = """
        import runpy, sys
        try:
            runpy.run_path(sys.argv.pop(), run_name="__main__")
        finally:
            assert "tensorflow" not in sys.modules
    """
    python(code, tmp_path, Path(__file__).with_name("sample_images.py"))
    printed = python(code, tmp_path, Path(__file__).with_name("vision.py"), JAX_PLATFORMS="cpu")
    assert float(re.search(r"accuracy: ([\d.]+)%", printed)[1]) > 85
