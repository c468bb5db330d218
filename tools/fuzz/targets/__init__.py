"""The fuzz targets. Every input must give either a consistent result or one of feedline's errors."""

from feedline.tools.fuzz.targets._datasets import ColumnFolder, Features, ScanPart, Split
from feedline.tools.fuzz.targets._lerobot import LeRobot
from feedline.tools.fuzz.targets._models import Labels, Model, Reference
from feedline.tools.fuzz.targets._preprocessing import Image, Jpeg, KerasConfig, Sound, Steps, Text
from feedline.tools.fuzz.targets._records import Example, Framing, IndexFile, Outline, Tensor
from feedline.tools.fuzz.targets._tables import Csv, Fits, HubFeatures, Json, LightCurve
from feedline.tools.fuzz.targets._tar import Tar
from feedline.tools.fuzz.targets._target import Target
from feedline.tools.fuzz.targets._tokens import Tokens

TARGETS: dict[str, type[Target]] = {
    "framing": Framing,
    "index": IndexFile,
    "tar": Tar,
    "lerobot": LeRobot,
    "tokens": Tokens,
    "columns": ColumnFolder,
    "part": ScanPart,
    "example": Example,
    "outline": Outline,
    "tensor": Tensor,
    "csv": Csv,
    "json": Json,
    "hub_features": HubFeatures,
    "split": Split,
    "features": Features,
    "model": Model,
    "labels": Labels,
    "light_curve": LightCurve,
    "fits": Fits,
    "reference": Reference,
    "image": Image,
    "jpeg": Jpeg,
    "sound": Sound,
    "steps": Steps,
    "text": Text,
    "keras_config": KerasConfig,
}
