"""Packages that are compiled against PyTorch. The rungs after the import are PyTorch's own."""

import importlib
from typing import Any, Callable, List, Sequence

from .. import compiled
from ..protocol import Failure
from .modules import describe_modules, files_of, modules_to_import
from .pytorch import PyTorch


class TorchExtension(PyTorch):
    computation = "PyTorch's matrix product"

    def load(self) -> None:
        super().load()
        self._names = self._module_names()
        self._compiled = compiled.find(self.spec.wheel, self._names)
        if "import" in self.spec.rungs:
            # Before the packages are imported, since they load some of these files themselves.
            compiled.load_each(self._compiled, self.framework.ops.load_library)
        loaded = {file.module for file in self._compiled}
        self._modules = [importlib.import_module(n) for n in self._names if n not in loaded]

    def _module_names(self) -> Sequence[str]:
        return modules_to_import(self.spec)

    def describe(self) -> str:
        return f"{self._extension()} on {super().describe()}"

    def import_detail(self) -> str:
        return f"{self.describe()}, with {self._count()} loaded"

    def subject(self) -> str:
        return super().describe()

    def remark(self) -> str:
        return f"{self._extension()} loads, with {self._count()}, but its kernels were not run"

    def locations(self) -> List[str]:
        return [*files_of(self._modules), *(file.path for file in self._compiled)]

    def _extension(self) -> str:
        return describe_modules(self._modules) if self._modules else ", ".join(self._names)

    def _count(self) -> str:
        count = len(self._compiled)
        return f"{count} compiled module" + "s" * (count != 1)


class FlashAttention(TorchExtension):
    # Half precision keeps about three digits of values near 1.
    _TOLERANCE = 0.01

    def load(self) -> None:
        super().load()
        if self.spec.on_gpu:
            self.computation = "a matrix product and a flash-attention kernel"
        else:
            self.computation = "a matrix product (flash-attention has no CPU kernel to run)"

    def _module_names(self) -> Sequence[str]:
        return self.spec.modules or ("flash_attn",)

    def remark(self) -> str:
        if self.spec.on_gpu:
            return f"the kernels of {self._extension()} are right on each GPU"
        return super().remark()

    def check_extension(self, index: int) -> None:
        if self.spec.on_gpu:
            attention = importlib.import_module("flash_attn").flash_attn_func
            self.check_kernel(attention, f"cuda:{index}")

    def check_kernel(self, attention: Callable[..., Any], device: str) -> None:
        """Compare causal attention with the textbook formula in single precision."""
        torch = self.framework
        torch.manual_seed(0)
        length, head_size = 128, 64
        inputs = torch.randn(3, 2, length, 4, head_size, device=device).half()
        q, k, v = inputs.float().transpose(2, 3)
        future = torch.ones(length, length, device=device).triu(1).bool()
        scores = (q @ k.transpose(2, 3) / head_size**0.5).masked_fill(future, float("-inf"))
        expected = (scores.softmax(-1) @ v).transpose(1, 2)
        error = (attention(*inputs, causal=True).float() - expected).abs().max().item()
        if not error < self._TOLERANCE:
            raise Failure("wrong-result", f"flash-attention on {device} is off by {error:.3g}")
