"""Random access to the records of local and remote files, in any container.

A `Container` says where a file's records lie. `IndexedFiles` does the rest: it indexes each file once,
and reads it in place, by range requests or through a copy in the cache. `write_index` stores the
indexes beside the data.
"""

from feedline.storage.indexed._blocks import SeekableFiles as SeekableFiles
from feedline.storage.indexed._container import Container as Container
from feedline.storage.indexed._container import Framing as Framing
from feedline.storage.indexed._container import Run as Run
from feedline.storage.indexed._files import IndexedFiles as IndexedFiles
from feedline.storage.indexed._payloads import Payloads as Payloads
from feedline.storage.indexed._payloads import Place as Place
from feedline.storage.indexed._payloads import Stop as Stop
from feedline.storage.indexed._payloads import stop_error as stop_error
from feedline.storage.indexed._payloads import warn_of_loss as warn_of_loss
from feedline.storage.indexed._segments import Segment as Segment
from feedline.storage.indexed._segments import Segments as Segments
from feedline.storage.indexed._shards import check_count as check_count
from feedline.storage.indexed._write_index import MapFiles as MapFiles
from feedline.storage.indexed._write_index import write_index as write_index

__all__: list[str] = []
