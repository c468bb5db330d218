"""The README's first command."""

import re

from feedline.examples import digits
from feedline.tools.testing import python


def test_it_learns_with_no_framework():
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
