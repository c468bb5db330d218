"""CSV and JSON files, the metadata of Hugging Face, and light curves."""

import io
import itertools
import json
import os
from collections.abc import Iterator

import numpy as np

from feedline import formats, storage
from feedline.formats._arrow import arrow
from feedline.formats.tables import _json
from feedline.tools.fuzz.targets._target import Target, allow_errors
from feedline.wavenet_input import ReadOptions, Recipe
from feedline.wavenet_input.lightcurves import _plan, _stages


class Csv(Target):
    """The layout and the rows of a CSV file."""

    def seeds(self) -> Iterator[bytes]:
        """Yields files as people save them."""
        yield b'Title\r\n\r\nid;note;price\r\n1;"a;\r\nb";1,5\r\n;;\r\n# end\r\n'
        yield b'sep=|\na| b\n1| "x"\n'
        yield "a\tb\n\N{MINUS SIGN}1\t2\n".encode()

    def check(self, data: bytes) -> None:
        """Requires whole rows, in order."""
        with allow_errors():
            text = [*storage.text_blocks("f", io.BytesIO(data))]
            file = storage.find_dialect("f", text[0].data if text else b"", storage.CsvOptions())
            rows = [row for block in file.blocks(text) for row in file.rows(block)]
            assert all(len(row.cells) == len(file.names) for row in rows)
            assert [row.line for row in rows] == sorted({row.line for row in rows})


class Json(Target):
    """The items of a JSON document."""

    def seeds(self) -> Iterator[bytes]:
        """Yields a list, and a document that holds one."""
        yield b'[{"a": [1.5e3, "\\"]"]},\n {}, 12]'
        yield b'{"n": 1, "more": [[]], "rows": [{"a": null}], "at": {"rows": []}}'

    def check(self, data: bytes) -> None:
        """Requires a valid document, read a character at a time, and the items of a list."""
        with allow_errors():
            text = storage.decode_text("f", data[:2000])
            items = [*_json.Document("f", map(str.encode, text)).items("rows")]
            if isinstance(whole := json.loads(text), list):
                assert repr([*map(json.loads, items)]) == repr(whole)


class HubFeatures(Target):
    """The `huggingface` metadata of a Parquet file."""

    short_run = 200

    def seeds(self) -> Iterator[bytes]:
        """Yields features that fit the columns, in the forms of `datasets` before and since 4.0."""
        label = {"_type": "ClassLabel", "names": ["x", "y"]}
        grid = {"_type": "Array2D", "shape": [None, 2], "dtype": "int8"}
        listed = [{"a": {"_type": "Image"}, "b": label}], {"_type": "Sequence", "feature": label}
        for c, d in (listed, ({"_type": "List", "feature": {"a": {"_type": "Audio"}}}, grid)):
            features = {"a": {"_type": "Image", "mode": "P"}, "b": label, "c": c, "d": d}
            yield json.dumps({"info": {"features": features | {"e": {"_type": "Json"}}}}).encode()

    def check(self, data: bytes) -> None:
        """Requires every row and column, whatever the metadata says of them."""
        row = {"a": {"bytes": b"II*\0", "path": "p"}, "b": 1}
        rows = [row | {"c": [row], "d": [[1, 2]], "e": "{}"}] * 2
        (path := self.folder / "a.parquet").unlink(missing_ok=True)
        table = arrow().Table.from_pylist(rows, metadata={"huggingface": data})
        arrow(".parquet").write_table(table, path)
        with allow_errors():
            source = formats.TableSource(path)
            assert ([*source.read([0, 1])], [*source.spec], len(source)) == ([*"abcde"],) * 2 + (2,)


class LightCurve(Target):
    """Light curves as CSV, IPAC and ECSV, from the file to the record."""

    short_run = 400

    def seeds(self) -> Iterator[bytes]:
        """Yields some of the forms that people save."""
        yield b"1.5,2\n2.5,nan\n3.5,1e3\n5.5,7\n6.5,1\n"
        yield (
            b"\xef\xbb\xbfA title\r\n# note\r\nTime "
            b'(BJD);"Flux";Quality;KepID;Quarter\r\n1.234,5;2,5;0;7;1\r\n1.235,5;3;8;7;1\r\n'
        )
        yield "# Columns: JD V (mag)\n2458000.5 10 # first\n2458000.6\t11\n".encode("utf-16")
        yield (
            b"JD,Magnitude,Band,Observer Code,Star Name\n5.5,<9,V,A,SS CYG\n6.5,8:,V,A,SS CYG\n"
            b'6.5,99.99,V,B,SS CYG\n7.5,8.5,V,"B\nC",SS CYG\n8.5,7,B,A,SS CYG\n'
        )
        yield b"time,flux,cadenceno,quarter\ns,ppm,,\n0,5,7,1\n,6,8,1\n120,-7,9,2\n240,-999,11,2\n"
        yield b"\\A = 1\n|  t |  mag |\n|real|double|\n|  h |      |\n  1.5   12.5\n  2.5   13.25\n"
        yield (
            b"# %ECSV 1.0\n# ---\n# datatype:\n# - {name: time, unit: s, datatype: float64}\n"
            b'# - {name: flux, datatype: float32}\ntime flux\n1 2\n2 ""\n3 4\n'
        )

    def check(self, data: bytes) -> None:
        """Requires finite numbers in order of time, and a reason for each masked step."""
        (path := self.folder / "a.csv").write_bytes(data)
        recipes = [
            Recipe(),
            Recipe.named("astrowavenet", clip_lowest=1, by_cadence_no=len(data) % 2 == 0),
            Recipe(cadence=30, invert=True),
            Recipe(scramble="SCR3"),
        ]
        for recipe in recipes:
            (self.folder / str(os.getpid())).unlink(missing_ok=True)
            stages = _stages.Stages(str(self.folder), ReadOptions(), recipe, 50, skip_bad=False)
            with allow_errors(), np.errstate(all="ignore"):
                segments, _ = stages.read(str(path))
                for series in itertools.chain(
                    *_plan.splits_of([segments], stages, len(data)).values()
                ):
                    (_, curve), tally = stages.record(series)
                    steps = tally.steps
                    if curve:
                        assert len(curve.time) == len(curve.flux) == len(curve.mask) == steps
                        assert np.isfinite([curve.time, curve.flux]).all()
                        assert (np.diff(curve.time) >= 0).all()
                        assert tally.masked.total() == steps - curve.mask.sum()


class Fits(LightCurve):
    """Light curves as FITS tables."""

    def seeds(self) -> Iterator[bytes]:
        """Yields a binary table and one of text. `check` pads their headers."""
        start = "SIMPLE=T BITPIX=8 NAXIS=0 KEPLERID=7 QUARTER=3 END BITPIX=8 NAXIS=2 NAXIS2=3 "
        names = "TFIELDS=3 TTYPE1='TIME' TUNIT1='s' TTYPE2='FLUX' TTYPE3='QUALITY' TNULL3=9 "
        binary = "NAXIS1=14 TFORM1='D' TFORM2='1E' TFORM3='I' TSCAL2=2. TZERO3=32768"
        text = "NAXIS1=6 TFORM1='F3.1' TFORM2='I2' TFORM3='A1' TBCOL1=1 TBCOL2=4 TBCOL3=6"
        rows = np.array([(n, n + 5, -32768) for n in range(3)], ">f8,>f4,>i2").tobytes()
        for kind, forms, data in (
            ("BINTABLE", binary, rows),
            ("TABLE", text, b"1.5 602.5 703.5 80"),
        ):
            header = start.replace("END", f"END XTENSION='{kind}'") + names + forms
            yield f"{header} END\n".encode() + data

    def check(self, data: bytes) -> None:
        """Expands each word of the first line into a header card, since mutations would break real cards."""
        words, _, rest = data.partition(b"\n")
        content = bytearray()
        for word in words.split()[:200]:
            key, equals, value = word.partition(b"=")
            content += (key.ljust(8) + equals + b" " + value).ljust(80)
            content += b" " * (-len(content) % 2880 if word == b"END" else 0)
        super().check(bytes(content) + rest)
