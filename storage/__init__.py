"""File access for feedline's other components: paths and URLs, the cache, atomic writes, and CSV text."""

from feedline.storage import spreadsheets as spreadsheets
from feedline.storage._atomic import PARTIAL_SUFFIX as PARTIAL_SUFFIX
from feedline.storage._atomic import atomic_write as atomic_write
from feedline.storage._atomic import flush as flush
from feedline.storage._atomic import partial_name as partial_name
from feedline.storage._atomic import publish as publish
from feedline.storage._cache import Cache as Cache
from feedline.storage._cache import despite_cache_deletion as despite_cache_deletion
from feedline.storage._csv import CsvFile as CsvFile
from feedline.storage._csv import CsvOptions as CsvOptions
from feedline.storage._eviction import in_use as in_use
from feedline.storage._eviction import scratch_folder as scratch_folder
from feedline.storage._locks import locked as locked
from feedline.storage._memory import room_for_files as room_for_files
from feedline.storage._paths import Stamp as Stamp
from feedline.storage._paths import absolute as absolute
from feedline.storage._paths import glob as glob
from feedline.storage._paths import identity as identity
from feedline.storage._paths import kind as kind
from feedline.storage._paths import list_folder as list_folder
from feedline.storage._paths import list_sizes as list_sizes
from feedline.storage._paths import local_path as local_path
from feedline.storage._paths import opened as opened
from feedline.storage._paths import read_bytes as read_bytes
from feedline.storage._paths import total_size as total_size
from feedline.storage._paths import written as written
from feedline.storage._patterns import expand as expand
from feedline.storage._ranges import Range as Range
from feedline.storage._ranges import RangeReader as RangeReader
from feedline.storage._replace import finish_replacing as finish_replacing
from feedline.storage._replace import replacing as replacing
from feedline.storage._snapshot import Snapshot as Snapshot
from feedline.storage._text import as_text as as_text
from feedline.storage._text import decode_text as decode_text
from feedline.storage._urls import Options as Options
from feedline.storage._urls import Path as Path
from feedline.storage._urls import as_path as as_path
from feedline.storage._urls import base_name as base_name
from feedline.storage._urls import is_url as is_url
from feedline.storage._urls import join as join
from feedline.storage._urls import parent as parent
from feedline.storage._urls import with_access_of as with_access_of
from feedline.storage._urls import with_credentials as with_credentials
from feedline.storage._urls import without_query as without_query

__all__: list[str] = []
