"""TensorFlow 2, as workers of a `MultiWorkerMirroredStrategy` that `TF_CONFIG` describes."""

import importlib
import json
import os
from typing import Any, Callable, Dict, List

from ..protocol import Failure
from ..samples import Convolution
from .base import LEARNING_RATE, Adapter, Matrix, Result, Trainer, initial_weights


class TensorFlow(Adapter):
    module_name = "tensorflow"
    computation = "a matrix product and a convolution"

    def rank_environment(self, rank: int) -> Dict[str, str]:
        task = {"type": "worker", "index": rank}
        env = {
            **super().rank_environment(rank),
            "TF_CONFIG": json.dumps({"cluster": {"worker": self.spec.endpoints}, "task": task}),
        }
        if self.spec.on_gpu:
            # A worker takes every GPU that it sees.
            visible = os.environ["CUDA_VISIBLE_DEVICES"].split(",")
            env["CUDA_VISIBLE_DEVICES"] = visible[rank % self.spec.ranks]
        return env

    def load(self) -> None:
        # Otherwise it takes all of a GPU's memory, and leaves NCCL none.
        os.environ["TF_FORCE_GPU_ALLOW_GROWTH"] = "true"
        super().load()

    def built_for_gpu(self) -> bool:
        return bool(self.framework.test.is_built_with_cuda())

    def gpu_count(self) -> int:
        return len(self.framework.config.experimental.list_physical_devices("GPU"))

    def multiply(self, index: int, a: Matrix, b: Matrix) -> Result:
        tf = self.framework
        tf.config.set_soft_device_placement(False)
        with self._placed_on(index):
            return self._result(tf.matmul(tf.constant(a), tf.constant(b)))

    def convolve(self, index: int, sample: Convolution) -> Result:
        with self._placed_on(index):
            return self._result(self._conv2d(self.framework.constant(sample.image), sample))

    def _placed_on(self, index: int) -> Any:
        return self.framework.device(f"/GPU:{index}" if self.spec.on_gpu else "/CPU:0")

    def _conv2d(self, image: Any, sample: Convolution) -> Any:
        """TensorFlow's own layouts are NHWC and HWIO, and its CPU kernel takes no others."""
        tf = self.framework
        filters = tf.transpose(tf.constant(sample.filters), [2, 3, 1, 0])
        strides = [1, sample.stride, sample.stride, 1]
        result = tf.nn.conv2d(tf.transpose(image, [0, 2, 3, 1]), filters, strides, "VALID")
        return tf.transpose(result, [0, 3, 1, 2])

    def load_nccl(self) -> str:
        kernels = importlib.import_module("tensorflow.python.framework.kernels")
        if not kernels.get_registered_kernels_for_op("NcclAllReduce").kernel:
            raise Failure("no-nccl", f"{self.describe()} is built without NCCL")
        return "NCCL's kernels are built in"

    def join(self) -> str:
        distribute = self.framework.distribute
        choices = distribute.experimental.CommunicationImplementation
        chosen = choices.NCCL if self.spec.on_gpu else choices.RING
        self._strategy = distribute.MultiWorkerMirroredStrategy(
            communication_options=distribute.experimental.CommunicationOptions(
                implementation=chosen
            )
        )
        return "nccl" if self.spec.on_gpu else "grpc"

    def all_reduce(self, values: List[float]) -> Result:
        return self._result(self._replicated(self._sum)(self.framework.constant(values)))

    def reducer(self, count: int) -> Callable[[int], None]:
        tf = self.framework
        with tf.device("/GPU:0" if self.spec.on_gpu else "/CPU:0"):
            zeros = tf.zeros([count])
        summed = self._replicated(self._sum)

        def reduce(repeats: int) -> None:
            tensor = zeros
            for _ in range(repeats):
                tensor = summed(tensor)
            tensor[0].numpy()

        return reduce

    def trainer(self, rows: Matrix, targets: List[float]) -> Trainer:
        tf = self.framework
        with self._strategy.scope():
            variables = [tf.Variable(value) for value in (*initial_weights(), [0.0])]

        def gradients() -> Any:
            with tf.GradientTape() as tape:
                loss = self.loss(variables, rows, targets)
            return loss, self._sum(tape.gradient(loss, variables))

        summed_gradients = self._replicated(gradients)

        def step() -> float:
            loss, sums = summed_gradients()
            for index, variable in enumerate(variables):
                variable.assign_sub(sums[index] * (LEARNING_RATE / self.spec.world_size))
            return float(loss.numpy())

        def weights() -> Result:
            parts = [self._result(self._local(variable)) for variable in variables]
            return Result([v for part in parts for v in part.values], all(p.on_gpu for p in parts))

        return Trainer(step, weights)

    def loss(self, variables: List[Any], rows: Matrix, targets: List[float]) -> Any:
        tf = self.framework
        hidden, output, bias = variables
        predictions = tf.matmul(tf.tanh(tf.matmul(tf.constant(rows), hidden)), output) + bias
        return tf.reduce_mean(tf.square(predictions - tf.constant([[t] for t in targets])))

    def _sum(self, tensors: Any) -> Any:
        tf = self.framework
        # A function's argument is on no device until an operation takes it.
        placed = tf.nest.map_structure(tf.identity, tensors)
        return tf.distribute.get_replica_context().all_reduce("SUM", placed)

    def _replicated(self, function: Callable[..., Any]) -> Any:
        """As a graph, since eager execution does not use NCCL."""

        def run(*arguments: Any) -> Any:
            return self._local(self._strategy.run(function, arguments))

        return self.framework.function(run, autograph=False)

    def _local(self, value: Any) -> Any:
        return self._strategy.experimental_local_results(value)[0]

    def _result(self, tensor: Any) -> Result:
        return Result(tensor.numpy().ravel().tolist(), "GPU" in tensor.device)
