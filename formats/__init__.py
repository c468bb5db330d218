"""Each kind of data that `feedline.load` reads. To add one, subclass `Format`."""

from feedline.formats import splits as splits
from feedline.formats._arrays import ArraySource as ArraySource
from feedline.formats._format import Format, Input
from feedline.formats._format import find as find
from feedline.formats._hugging_face import HuggingFace as HuggingFace
from feedline.formats._image_folder import Audio as Audio
from feedline.formats._image_folder import AudioFolder as AudioFolder
from feedline.formats._image_folder import ImageFolder as ImageFolder
from feedline.formats._image_folder import Images as Images
from feedline.formats._materialized import MaterializedFolder
from feedline.formats._memory import Memory
from feedline.formats._memory import is_thread_safe as is_thread_safe
from feedline.formats._tokens import TokenFiles
from feedline.formats.lerobot._source import LeRobot
from feedline.formats.lerobot._source import LeRobotSource as LeRobotSource
from feedline.formats.tables._csv import read_cells as read_cells
from feedline.formats.tables._source import Tables as Tables
from feedline.formats.tables._source import TableSource as TableSource
from feedline.formats.tar._source import Tar as Tar
from feedline.formats.tar._source import TarSource as TarSource

__all__ = ["Format", "Input"]

# In the order in which they are asked. `tfds_source.FORMATS` adds the two that need `records`.
FORMATS: tuple[type[Format], ...] = (
    HuggingFace,
    Memory,
    MaterializedFolder,
    LeRobot,
    Images,
    Audio,
    Tables,
    Tar,
    TokenFiles,
)
