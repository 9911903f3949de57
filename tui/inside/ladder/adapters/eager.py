"""What Paddle and PyTorch share, since their eager APIs have the same names for these."""

from typing import Any, List

from ..samples import Convolution
from .base import HIDDEN, INPUTS, Adapter, Matrix, Result


class EagerAdapter(Adapter):
    computation = "a matrix product and a convolution"
    # The framework's `distributed` module, which `join` imports.
    _distributed: Any

    def multiply(self, index: int, a: Matrix, b: Matrix) -> Result:
        self._use(index)
        return self._result(self.framework.matmul(self._tensor(a), self._tensor(b)))

    def convolve(self, index: int, sample: Convolution) -> Result:
        self._use(index)
        image, filters = self._tensor(sample.image), self._tensor(sample.filters)
        conv2d = self.framework.nn.functional.conv2d
        return self._result(conv2d(image, filters, stride=sample.stride))

    def all_reduce(self, values: List[float]) -> Result:
        tensor = self._tensor(values)
        self._distributed.all_reduce(tensor)
        return self._result(tensor)

    def _layers(self) -> Any:
        nn = self.framework.nn
        return nn.Sequential(nn.Linear(INPUTS, HIDDEN), nn.Tanh(), nn.Linear(HIDDEN, 1))

    def _use(self, index: int) -> None:
        """Put later tensors on this GPU, or on the CPU if the test runs there."""
        raise NotImplementedError

    def _tensor(self, values: Any) -> Any:
        raise NotImplementedError

    def _result(self, tensor: Any) -> Result:
        raise NotImplementedError
