"""The examples that need a framework, run as a user runs them."""

import re
import subprocess
import sys
from pathlib import Path

from feedline import edgetpu_bench


def printed(name, *arguments):
    done = subprocess.run(
        [sys.executable, "-P", Path(__file__).with_name(name), *arguments],
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_transits(tmp_path):
    text = printed("transits.py", f"--output_dir={tmp_path}")
    assert "Trained from step 201 to 600" in text
    assert int(re.search(r"explain (\d+)%", text)[1]) > 50
    assert re.search("Verdict: (regression|improvement|unchanged|inconclusive)", text)
    assert re.search(r"Accuracy on [\d,]+ examples: unchanged", text)
    assert set(edgetpu_bench.inspect(tmp_path / "int8.tflite").dtypes) == {"int8", "int32"}
    assert (tmp_path / "predictions.png").read_bytes().startswith(b"\x89PNG")


def test_keywords(tmp_path):
    text = printed("keywords.py", f"--output_dir={tmp_path}")
    assert float(re.search(r"Held-out accuracy: ([\d.]+)%", text)[1]) > 95
    assert re.search(r"Accuracy on [\d,]+ examples: unchanged", text)
    assert set(edgetpu_bench.inspect(tmp_path / "int8.tflite").dtypes) == {"int8", "int32"}


def test_hashed_features():
    text = printed("hashed_features.py")
    accuracy, guess = map(float, re.findall(r"([\d.]+)%", text))
    assert accuracy > guess + 10
    assert float(re.search(r"500 rows, at most (\S+) from", text)[1]) < 1e-6


def test_two_processes():
    epochs = re.findall(r"(\d+) examples, loss (\S+)", printed("two_processes.py"))
    assert [count for count, _ in epochs] == ["1001"] * 3
    assert float(epochs[-1][1]) < 0.01
