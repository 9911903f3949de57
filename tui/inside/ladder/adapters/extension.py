"""Packages that are compiled against PyTorch. The rungs after the import are PyTorch's own."""

import importlib
from typing import Any, Callable, List, Sequence

from ...text import plural
from .. import compiled
from ..protocol import Failure
from .modules import describe_modules, files_of, modules_to_import
from .pytorch import PyTorch


class TorchExtension(PyTorch):
    computation = "PyTorch's matrix product and convolution"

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

    def check_build(self) -> None:
        """What the user's PyTorch lacks is no fault of the extension."""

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
        return plural(len(self._compiled), "compiled module")


class FlashAttention(TorchExtension):
    # A share of the largest value. Half precision keeps about three digits.
    _TOLERANCE = 0.005

    def load(self) -> None:
        super().load()
        if self.spec.on_gpu:
            self.computation += ", and flash-attention's forward and backward passes"

    def _module_names(self) -> Sequence[str]:
        return self.spec.modules or ("flash_attn",)

    def remark(self) -> str:
        if self.spec.on_gpu:
            return f"a forward and a backward pass of {self._extension()} are right on each GPU"
        return super().remark()

    def check_extension(self, index: int) -> None:
        if self.spec.on_gpu:
            attention = importlib.import_module("flash_attn").flash_attn_func
            self.check_kernel(attention, f"cuda:{index}")

    def check_kernel(self, attention: Callable[..., Any], device: str) -> None:
        """Compare causal attention and its gradients with the formula in single precision."""
        torch = self.framework
        torch.manual_seed(0)
        length, head_size = 128, 64
        shape = (2, length, 4, head_size)
        inputs = [torch.randn(shape, device=device).half().requires_grad_() for _ in "qkv"]
        upstream = torch.randn(shape, device=device).half()

        def both_passes(output: Any) -> List[Any]:
            return [output, *torch.autograd.grad(output, inputs, upstream.to(output.dtype))]

        q, k, v = (tensor.float().transpose(1, 2) for tensor in inputs)
        future = torch.ones(length, length, device=device).triu(1).bool()
        scores = (q @ k.transpose(2, 3) / head_size**0.5).masked_fill(future, float("-inf"))
        expected = both_passes((scores.softmax(-1) @ v).transpose(1, 2))
        found = both_passes(attention(*inputs, causal=True))
        for index, what in enumerate(("output", "gradient of q", "gradient of k", "gradient of v")):
            error = (found[index].float() - expected[index].float()).abs().max().item()
            if not error < self._TOLERANCE * expected[index].abs().max().item():
                raise Failure("wrong-result", f"flash-attention's {what} is off by {error:.3g}")
