"""Any data in, any framework out."""

from feedline.adapters._specs import ArraySpec, StepsSpec
from feedline.adapters._tf_examples import tf_examples

__all__ = ["ArraySpec", "StepsSpec", "tf_examples"]
