"""The front door. Its names are used from the package itself, as in `feedline.load`."""

from feedline.dataset._dataset import Dataset as Dataset
from feedline.dataset._load import concat as concat
from feedline.dataset._load import load as load
from feedline.dataset._load import mix as mix
from feedline.dataset._load import zip as zip
from feedline.dataset._loader import DatasetLoader

__all__ = ["DatasetLoader"]
