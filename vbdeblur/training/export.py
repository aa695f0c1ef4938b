"""Save the network for onnxruntime, in 8-bit integers."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import onnx
import torch
from onnxruntime import quantization
from torch import Tensor

from vbdeblur.core.arrays import Array
from vbdeblur.solvers.patch.network import INPUTS
from vbdeblur.training.examples import Example
from vbdeblur.training.fitting import batch_of, predict
from vbdeblur.training.network import Round

BATCHES = 12  # from which the range of each layer is measured
COVERED = 99.9  # per cent of each layer's values


class Recording(quantization.CalibrationDataReader):
    """The inputs of every round, for some examples."""

    def __init__(self, network: Round, examples: Sequence[Example]) -> None:
        self.inputs: list[dict[str, Array]] = []

        def step(*tensors: Tensor) -> Sequence[Tensor]:
            for crop in zip(*tensors, strict=True):
                self.inputs.append({name: part[None].numpy() for name, part in zip(INPUTS, crop, strict=True)})
            return network(*tensors)

        rng = np.random.default_rng(0)
        with torch.no_grad():
            for _ in range(BATCHES):
                cells, responses = batch_of(examples, rng)
                predict(step, cells, responses)

    def get_next(self) -> dict[str, Array] | None:
        return self.inputs.pop() if self.inputs else None


def export(network: Round, examples: Sequence[Example], path: Path) -> None:
    recording = Recording(network.eval(), examples)
    with TemporaryDirectory() as folder:
        exact = Path(folder, "exact.onnx")
        torch.onnx.export(
            network,
            tuple(map(torch.from_numpy, recording.inputs[0].values())),
            exact,
            input_names=INPUTS,
            dynamic_shapes=[{1: 4 * torch.export.Dim("rows"), 2: 4 * torch.export.Dim("columns")}] * len(INPUTS),
            external_data=False,
            verbose=False,
        )
        quantization.quantize_static(
            exact,
            path,
            recording,
            quantization.QuantFormat.QOperator,
            ["Conv", "Mul", "Clip"],  # the running sums stay in floats: rounding them would double the rounding noise
            per_channel=True,
            reduce_range=True,  # 7-bit weights can't overflow on a CPU without VNNI, so every CPU gives the same result
            activation_type=quantization.QuantType.QUInt8,
            calibrate_method=quantization.CalibrationMethod.Percentile,
            extra_options={"CalibPercentile": COVERED},
        )
    model = onnx.load(path)
    for node in model.graph.node:
        del node.metadata_props[:]  # stack traces, with the paths of the machine that trained it
    onnx.save(model, path)
