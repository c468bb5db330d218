"""Text in each encoding that people save comes back as it was written."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from feedline import core
from feedline.storage import decode_text, spreadsheets

TABLE = st.text(
    "0123456789.,;-+ \t\r\n#'\"etimflux\N{NO-BREAK SPACE}\N{RIGHT SINGLE QUOTATION MARK}µ°é€"
)


@given(
    TABLE | st.text(st.characters(codec="utf-8", exclude_characters="\ufeff")),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "utf-16-be"]),
    st.booleans(),
)
def test_unicode(text, encoding, legacy):
    content = ("\ufeff" * (encoding == "utf-16-be") + text).encode(encoding)
    assert decode_text("f", content, legacy=legacy) == text


@given(TABLE, st.sampled_from([0, 3000]))
def test_windows_1252(text, rows_before):
    text = "1;2\n" * rows_before + text + "\N{RIGHT SINGLE QUOTATION MARK}"
    assert decode_text("f", text.encode("cp1252"), legacy=True) == text
    with pytest.raises(core.DataError, match="f is not UTF-8"):
        decode_text("f", text.encode("cp1252"))


def test_a_title_in_another_encoding_does_not_hide_the_numbers():
    content = "光度曲線、一\n1,2\n".encode("shift_jis")
    assert spreadsheets.lines_of("f", content)[1] == (2, "1,2")


def test_a_quoted_cell_may_hold_a_line_break():
    content = b'# 5,"a\r\n1,"x\r\n\r\ny",2\r\n\r\n3,5" wide,4\r\n"open,5\r\n6'
    lines = spreadsheets.lines_of("f", content)
    assert [number for number, _ in lines] == [1, 2, 6, 7, 8]
    assert spreadsheets.cells_of(lines[1][1], ",") == ["1", "x\n\ny", "2"]


def test_a_comment_that_names_an_encoding_is_only_a_comment():
    assert decode_text("f", "# coding: cp1252\né".encode(), legacy=True)[-1] == "é"


@pytest.mark.parametrize(
    ("content", "what"), [(b"PK\3\4\0\xff", "a spreadsheet"), (b"\xd0\0", "not text")]
)
def test_a_binary_file_is_named(content, what):
    with pytest.raises(core.DataError, match=f"f is {what}"):
        spreadsheets.lines_of("f", content)
