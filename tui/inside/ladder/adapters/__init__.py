"""One module for each framework. Importing one does not import its framework."""

import importlib

from ..protocol import Spec
from .base import Adapter

# A recipe's `framework`, and its class here.
FRAMEWORKS = {
    "import": "modules.Modules",
    "demo": "demo.Demo",
    "paddle": "paddle.Paddle",
    "pytorch": "pytorch.PyTorch",
    "torch-extension": "extension.TorchExtension",
    "flash-attention": "extension.FlashAttention",
    "tensorflow": "tensorflow.TensorFlow",
    "deeprec": "deeprec.DeepRec",
    "nccl": "nccl.Nccl",
}


def create(spec: Spec) -> Adapter:
    module, name = FRAMEWORKS[spec.framework].split(".")
    adapter: Adapter = getattr(importlib.import_module("." + module, __name__), name)(spec)
    return adapter
