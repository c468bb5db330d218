"""torchvision and timm, whose transforms are the oracle for PyTorch's recipes."""

import importlib
from typing import Any

torch: Any = importlib.import_module("torch")

# torchvision's own operators load only beside PyTorch's CUDA build, and its import fails without
# these two. No transform uses them.
for _name in ("nms", "qnms") if not torch.version.cuda else ():
    torch.library.define(f"torchvision::{_name}", "(Tensor a, Tensor b, float c) -> Tensor")

transforms: Any = importlib.import_module("torchvision.transforms")
timm_data: Any = importlib.import_module("timm.data")
