"""What the fuzzers have found, each in its smallest form."""

import pytest

from feedline.tools.fuzz import targets

FINDINGS = [
    ("light_curve", b"1.5,1\n2.5,1e60\n3.5,2\n"),
    ("features", b'{"type": "my.Own", "content": {"a": 1}}'),
]


@pytest.mark.parametrize(("name", "data"), FINDINGS)
def test_it_is_read_or_refused(name, data, tmp_path):
    targets.TARGETS[name](tmp_path).check(data)
