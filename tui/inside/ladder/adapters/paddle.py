"""PaddlePaddle, through `paddle.distributed.launch`: NCCL on GPUs, gloo on the CPU."""

import contextlib
import importlib
import io
import os
import re
import sys
from typing import Any, Callable, List

from ...text import version_numbers
from ..native import NcclLibrary, format_nccl_version
from ..protocol import Failure, role_command
from .base import LEARNING_RATE, TIMEOUT_S, LaunchCommand, Matrix, Result, Trainer
from .eager import EagerAdapter


def _older(version: str, major: int, minor: int) -> bool:
    # A build from the develop branch calls itself 0.0.0.
    return (0, 0) < version_numbers(version)[:2] < (major, minor)


class Paddle(EagerAdapter):
    module_name = "paddle"
    rank_variable = "PADDLE_TRAINER_ID"

    def launch(self) -> List[LaunchCommand]:
        spec = self.spec
        own_address = spec.addresses[spec.node]
        options = ["--log_dir", "log", "--nproc_per_node", str(spec.ranks)]
        if _older(spec.version, 2, 3):
            options += ["--backend", "nccl" if spec.on_gpu else "gloo"]
            options += ["--ips", ",".join(spec.addresses)]
        else:
            options += ["--host", own_address]
            if spec.nodes > 1:
                options += ["--master", f"{spec.addresses[0]}:{spec.master_port}"]
                options += ["--nnodes", str(spec.nodes), "--rank", str(spec.node)]
        launcher = [sys.executable, "-m", "paddle.distributed.launch"]
        env = {
            "PADDLE_PG_TIMEOUT": str(TIMEOUT_S * 1000),
            "FLAGS_stop_check_timeout": str(TIMEOUT_S),
        }
        if not spec.on_gpu:
            # The launcher takes each item, even an empty one, for a rank's GPU. -1 hides them all.
            hidden = ",".join(["-1"] * spec.ranks)
            env.update(PADDLE_DISTRI_BACKEND="gloo", CUDA_VISIBLE_DEVICES=hidden)
        return [LaunchCommand([*launcher, *options, *role_command("rank")], env)]

    def load(self) -> None:
        if not self.spec.on_gpu:
            os.environ["CUDA_VISIBLE_DEVICES"] = ""
        super().load()

    def version(self) -> str:
        # Paddle 1 has no `__version__` in a build from source.
        return str(importlib.import_module("paddle.version").full_version)

    def limitation(self) -> str:
        return "Paddle before 2.2" if _older(self.version(), 2, 2) else ""

    def own_check(self) -> str:
        fluid = importlib.import_module("paddle.fluid")
        if self.spec.on_gpu and not fluid.is_compiled_with_cuda():
            raise Failure("cpu-fallback", f"{self.describe()} is built without CUDA")
        output = io.StringIO()
        with contextlib.redirect_stdout(output):
            if self.version().startswith("1."):
                fluid.install_check.run_check()
            else:
                self.framework.utils.run_check()
        print(output.getvalue())
        # It returns normally, and says "installed successfully", when the parallel half fails.
        if not re.search(r"works well on (MUTIPLE|MULTIPLE|\d+ )", output.getvalue()):
            raise Failure("own-check", "Paddle's install check did not pass on several devices")
        return "Paddle's own install check passed"

    def built_for_gpu(self) -> bool:
        return bool(self.framework.is_compiled_with_cuda())

    def gpu_count(self) -> int:
        return int(self._core().get_cuda_device_count())

    def load_nccl(self) -> str:
        core = self._core()
        # Paddle 2.2 lacks `is_compiled_with_nccl`.
        has_nccl = getattr(core, "is_compiled_with_nccl", bool)()
        if not (has_nccl or hasattr(core, "NCCLParallelContext")):
            raise Failure("no-nccl", f"{self.describe()} is built without NCCL")
        if hasattr(core, "nccl_version"):
            return format_nccl_version(core.nccl_version())
        # Old versions load it by this name, and only when ranks meet.
        folder = os.environ.get("FLAGS_nccl_dir", "")  # noqa: SIM112
        return format_nccl_version(NcclLibrary(os.path.join(folder, "libnccl.so")).version())

    def join(self) -> str:
        self._distributed = importlib.import_module("paddle.distributed")
        if not self.spec.on_gpu:
            self.framework.set_device("cpu")
        self._distributed.init_parallel_env()
        if hasattr(self._distributed, "get_backend"):
            return str(self._distributed.get_backend()).lower()
        return "nccl" if self.framework.get_device().startswith("gpu") else "gloo"

    def reducer(self, count: int) -> Callable[[int], None]:
        tensor = self.framework.zeros([count], "float32")

        def reduce(repeats: int) -> None:
            for _ in range(repeats):
                self._distributed.all_reduce(tensor)
            if self.spec.on_gpu:
                self.framework.device.cuda.synchronize()

        return reduce

    def trainer(self, rows: Matrix, targets: List[float]) -> Trainer:
        paddle, nn = self.framework, self.framework.nn
        paddle.seed(0)
        model = paddle.DataParallel(self._layers())
        optimizer = paddle.optimizer.SGD(LEARNING_RATE, parameters=model.parameters())
        x, y = self._tensor(rows), self._tensor([[target] for target in targets])

        def step() -> float:
            loss = nn.functional.mse_loss(model(x), y)
            loss.backward()
            optimizer.step()
            optimizer.clear_grad()
            return self._result(loss).values[0]

        def weights() -> Result:
            return self._result(paddle.concat([p.reshape([-1]) for p in model.parameters()]))

        return Trainer(step, weights)

    def _use(self, index: int) -> None:
        self.framework.set_device(f"gpu:{index}" if self.spec.on_gpu else "cpu")

    def _core(self) -> Any:
        return (getattr(self.framework, "base", None) or self.framework.fluid).core

    def _tensor(self, values: Any) -> Any:
        return self.framework.to_tensor(values, dtype="float32")

    def _result(self, tensor: Any) -> Result:
        return Result(tensor.numpy().ravel().tolist(), tensor.place.is_gpu_place())
