"""The names and the units that archives and observers give their columns."""

import functools
import re


def _each(names: str) -> tuple[str, ...]:
    return tuple(names.split())


# Names as `plain` spells them, the likeliest first.
TIME = _each(
    "time bjd bkjd btjd bjdtdb hjd mjd jd t days day obsmjd obsjd hmjd juliandate seconds minutes "
    "hours"
)
FLUX = _each(
    "flux pdcsapflux correctedflux normalizedflux normalisedflux normflux relativeflux relflux "
    "fcor sapflux kspsapflux brightness f"
)
# As in lightkurve: Kepler's and TESS's column comes first, and eleanor's is known too.
FITS_FLUX = ("pdcsapflux", *FLUX, "corrflux")
MAGNITUDE = ("mag", "magnitude", "magpsf")
MAGNITUDE_ERROR = _each("magerr magerror magnitudeerror emag merr")
# In a FITS file, a column such as FLAG has the survey's own meaning: SuperWASP sets it in good rows.
FITS_QUALITY = _each("sapquality quality catflags rejectedbyvariability")
QUALITY = _each(
    "quality sapquality catflags flag flags qualityflag qualityflags qflag rejectedbyvariability"
)
LIMIT = ("fainterthan", "upperlimit", "isupperlimit", "islimit")
CADENCE_NO = ("cadenceno", "cadencenumber")
PART = ("quarter", "sector", "campaign")
BAND = _each("band filter filtercode passband bandpass filtername filterid fid flt filt photfilter")
OBSERVER = ("observercode", "obscode", "observer")

# Maps each name to the catalogue that its numbers are from, or to "" if the name does not say.
STAR = {
    "keplerid": "KIC",
    "kepid": "KIC",
    "kic": "KIC",
    "epic": "EPIC",
    "ticid": "TIC",
    "tic": "TIC",
}
STAR |= dict.fromkeys(["starid", "star", "objectid", "object", "targetid", "target", "oid"], "")
STAR |= dict.fromkeys(["starname", "objectname", "targetname", "sourceid", "objid"], "")
STAR["masterid"] = ""

# These may tell stars or bands apart, as ATLAS's "F" does, but they may as well number the rows.
PERHAPS_LABELS = _each("id name source designation f fil pb")

# How many of each unit of time make a day.
PER_DAY = {
    unit: count
    for units, count in {
        "ns nsec nanoseconds": 86_400e9,
        "us usec microseconds": 86_400e6,
        "ms msec milliseconds": 86_400_000,
        "s sec secs second seconds": 86_400,
        "ks ksec": 86.4,
        "min mins minute minutes": 1440,
        "h hr hrs hour hours": 24,
        "d day days": 1,
        "wk week weeks": 1 / 7,
        "yr yrs year years": 1 / 365.25,
    }.items()
    for unit in units.split()
}

# Words that appear in place of a unit, but name only a time scale or an origin.
_CLOCKS = _each("ut utc tt tai tdb tcb barycentric heliocentric geocentric julian")

# What a flux or a magnitude in each of these units is multiplied by.
_SCALES = {"ppm": 1e-6, "ppt": 1e-3, "%": 1e-2, "percent": 1e-2, "mmag": 1e-3, "millimag": 1e-3}

_BRACKETS = re.compile(r"[(\[{]([^)\]}]*)")
_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|\d+|%")
_ERROR = re.compile(r"err|sigma|unc|fehler|^e(flux|mag)")
_OF_FLUX = re.compile(r"flux|count|electron|\b(f|fcor|e|adu|[mun]?jy|ppm|ppt|percent)\b|%")
_OF_MAGNITUDE = re.compile(r"\bmag(?!nif|net)|mag(nitude)?s?\b")

# Such as "Time is in seconds", "time (min)" or "TIMEUNIT = 's'", but not "time (s): 30".
_TIME_STATEMENT = re.compile(
    r"\b(?P<before>(?:[a-z]+[ _])??)(?P<subject>[a-z]+?)(?:[ _]?units?)?\b"
    r"(?: +(?:column|values|is|are|given|measured|(?:since|from|after) [^,;\n]*?(?= in )))*"
    rf"(?: +in | *[:=(\[])[ '\"]*(?P<unit>{'|'.join(PER_DAY)})\b(?![)\]]? *[:=] *\d)",
    re.IGNORECASE,
)
_BEFORE_TIME = ("", *_each("the all of and column columns elapsed relative observation"))
_EXPOSURE = re.compile("exp|int|read|dead|frame|cadence|sampl|bin")


@functools.lru_cache(maxsize=4096)
def plain(name: str) -> str:
    """Returns a name without its case, its punctuation and its unit.

    >>> [plain(name) for name in ("Time (BJD - 2454833)", "BJD - 2454833", "time_s", "V (mag)")]
    ['time', 'bjd', 'time', 'vmag']
    """
    name = re.sub(r"[(\[]\s*m?mags?\s*[)\]]", "mag", name.lower())
    name = re.sub(r"[(\[{].*|[-+]\s*\d{4,}.*", "", name)
    name = re.sub(rf"^\s*(time|t)([\s_]in)?[\s_/]({'|'.join(PER_DAY)})\s*$", r"\1", name)
    return re.sub(r"[^a-z0-9]", "", name)


def is_error(name: str) -> bool:
    """Whether a plain name is that of an uncertainty."""
    return bool(_ERROR.search(name))


def is_magnitude(name: str) -> bool:
    """Whether a plain name is that of a magnitude, such as "vmag"."""
    return name in MAGNITUDE or (bool(re.search("mag(nitude)?s?$", name)) and not is_error(name))


def is_unit(cell: str) -> bool:
    """Whether a cell is nothing but a unit of time, or "mag"."""
    return cell.strip("()[] ").lower() in (*PER_DAY, "mag")


def holds_magnitudes(name: str, unit: str) -> bool | None:
    """Returns what a column's unit or else its name says, or None if neither says anything."""
    for text in _statements(name, unit):
        words = " ".join(_words(_BRACKETS.sub("", text)))
        # A remark such as "scaled to mag 12" is no unit.
        if _OF_MAGNITUDE.search(words) and (text == name or words.count(" ") < 2):
            return True
        if _OF_FLUX.search(words):
            return False
    return None


def scale_of(name: str, unit: str) -> float:
    """Returns the factor that takes a column from parts per million, millimagnitudes and the like."""
    return next((_SCALES[word] for word in _words(f"{unit} {name}") if word in _SCALES), 1.0)


def time_unit(name: str, unit: str) -> str | None:
    """Returns the unit that a column of times states, if any: one of `PER_DAY`, or such as "2 min"."""
    for text in _statements(name, unit):
        words = ["min" if text.strip() == "m" else word for word in _words(text)]
        for before, word in zip(["", *words], words, strict=False):
            if "jd" in word:
                return "d"
            if word in PER_DAY:
                # A long number is an origin, as in "Time - 2454833 days".
                return f"{before} {word}" if before.isdigit() and len(before) < 5 else word
    return None


def remarked_unit(name: str, remarks: str) -> str | None:
    """Returns the unit of time that comments give, or their words if those may mean another time.

    >>> [remarked_unit("t", each) for each in ("# Time (min)", "# Exposure time in s", "Rise time in h")]
    ['min', None, 'Rise time in h']
    """
    found = {}
    for statement in _TIME_STATEMENT.finditer(remarks):
        subject, before, unit = (statement[key].lower() for key in ("subject", "before", "unit"))
        timed = re.match("time|unit", subject) or subject == plain(name)
        if timed and unit in PER_DAY and not _EXPOSURE.match(before):
            sure = before.strip(" _") in _BEFORE_TIME or PER_DAY[unit] == 1
            # "Units: s" is about the time, but "flux units: s" and "period units: h" are not.
            if not (subject.startswith("unit") and before):
                found[PER_DAY[unit] if sure else 0] = unit if sure else statement[0]
    return " and ".join(found.values()) or None


def strange_unit(name: str, unit: str) -> str | None:
    """Returns the unrecognised text in the place of a unit, when `time_unit` has found no unit."""
    for text in _statements(name, unit)[:-1]:
        if (words := {*filter(str.isalpha, _words(text))}) and words.isdisjoint(_CLOCKS):
            return text
    return None


def _statements(name: str, unit: str) -> list[str]:
    """Returns the texts that may state a column's unit, the most explicit first."""
    return [unit.strip("()[] "), *_BRACKETS.findall(name), name]


def _words(text: str) -> list[str]:
    return [word.lower() for word in _WORD.findall(re.sub("[\u00b5\u03bc]", "u", text))]
