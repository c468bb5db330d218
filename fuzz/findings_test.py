"""What the fuzzers have found, each in its smallest form."""

import pytest

from feedline.fuzz import targets

FINDINGS = [
    ("features", b'{"type": "my.Own", "content": {"a": 1}}'),
]


@pytest.mark.parametrize(("name", "data"), FINDINGS)
def test_it_is_read_or_refused(name, data, tmp_path):
    targets.TARGETS[name](tmp_path).check(data)
