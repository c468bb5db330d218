"""Text becomes packed rows with a real tokenizer and no TensorFlow, and a second run finds the tokens."""

import re
from pathlib import Path

from feedline.tools.testing import python


def test_it_packs_and_resumes_and_tokenizes_only_once(tmp_path):
    code = """
        import runpy, sys
        try:
            runpy.run_path(sys.argv.pop(), run_name="__main__")
        finally:
            assert "tensorflow" not in sys.modules
    """
    arguments = [code, f"--work_dir={tmp_path}", Path(__file__).with_name("language.py")]
    printed = python(*arguments)
    assert float(re.search(r"([\d.]+)% full", printed)[1]) > 99
    assert "three hosts is the same as on two" in printed
    made = {path: path.stat().st_mtime_ns for path in tmp_path.glob("tokens/*/*.npy")}
    assert (python(*arguments), len(made)) == (printed, 4)
    assert {path: path.stat().st_mtime_ns for path in tmp_path.glob("tokens/*/*.npy")} == made
