"""Text in each encoding that people save comes back as it was written."""

import io

import pytest
from hypothesis import given
from hypothesis import strategies as st

from feedline import core, storage
from feedline.storage import _text


@given(
    st.text(st.characters(codec="utf-8", exclude_characters="\ufeff\0")) | st.text("a\r\né😀"),
    st.sampled_from(
        [("utf-8", None), ("utf-8-sig", None), ("utf-16", "utf-16"), ("gb18030", "gb18030")]
    ),
    st.integers(4, 9),
)
def test_a_block_may_end_inside_a_character_or_a_line_end(text, encodings, size):
    content, given = text.encode(encodings[0]), encodings[1]
    assert storage.decode_text("f", content, given) == text
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(_text, "_BYTES_PER_BLOCK", size)
        blocks, found = storage.text_blocks("f", io.BytesIO(content), given), ""
        for first, data in blocks:
            assert first == found.count("\n") + 1
            found += data.decode()
    assert found == text.replace("\r\n", "\n").replace("\r", "\n")


@pytest.mark.parametrize("encoding", ["cp1251", "shift_jis"])
def test_another_encoding_is_refused_with_its_line(encoding, monkeypatch):
    monkeypatch.setattr(_text, "_BYTES_PER_BLOCK", 100)
    content = ("a\r\n" * 500 + "Да\n").encode(encoding)
    with pytest.raises(core.DataError, match="f, line 501 is not UTF-8.*encoding=.*cp1252.*utf-16"):
        [*storage.text_blocks("f", io.BytesIO(content))]
    with pytest.raises(core.DataError, match=r"f, line 501 is not UTF-8 text. Save it as UTF-8\.$"):
        storage.decode_text("f", content)


def test_a_spreadsheet_is_named():
    with pytest.raises(core.DataError, match="f is a spreadsheet"):
        [*storage.text_blocks("f", io.BytesIO(b"PK\3\4\0\xff"))]
