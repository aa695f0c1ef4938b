"""Save the stages for onnxruntime, in 8-bit integers."""

from __future__ import annotations

import logging
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, redirect_stdout
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import onnx
import torch
from onnxruntime import quantization
from torch import Tensor, nn

from training.examples import Example, example_from
from training.fitting import predict
from training.scenes import Scenes
from training.weights import files_in
from vbdeblur.core.arrays import Array

EXAMPLES = 32, 8  # from which the range of each layer is measured; and on which the export is checked
COVERED = 99.9  # per cent of a layer's values. Clipping the rest costs 0.03 dB, for a quarter less rounding noise.
INPUTS, OUTPUTS = ("state", "images", "conditioning", "context"), ("new_state", "change", "variance")
NEW_STATE = "new_state_quantized"


class StageInputs(quantization.CalibrationDataReader):
    """One stage's inputs."""

    def __init__(self) -> None:
        self.inputs: list[dict[str, Array]] = []

    def run(self, network: nn.Module, *tensors: Tensor) -> Sequence[Tensor]:
        for example in zip(*tensors, strict=True):
            self.inputs.append({n: part[None].contiguous().numpy() for n, part in zip(INPUTS, example, strict=True)})
        return network(*tensors)

    def get_next(self) -> dict[str, Array] | None:
        return self.inputs.pop() if self.inputs else None


def sample(pictures: Sequence[Path], kind: str, seed: int) -> list[Example]:
    """A batch for each of `EXAMPLES`."""
    scenes, rng = Scenes(pictures), np.random.default_rng([seed, 0, 1])
    return [torch.utils.data.default_collate([example_from(scenes, kind, rng) for _ in range(n)]) for n in EXAMPLES]


def export(stages: nn.ModuleList, kind: str, batch: Example, folder: Path) -> None:
    recordings = [StageInputs() for _ in stages.cpu().eval()]
    with torch.no_grad():
        steps = [partial(recording.run, network) for recording, network in zip(recordings, stages, strict=True)]
        predict(steps, batch[0], batch[1], kind == "chroma")
    scaling = None
    for network, recording, path in zip(stages, recordings, files_in(folder, kind), strict=True):
        model = _quantised(network, recording)
        scaling = _pass_state_in_8_bits(model.graph, scaling)
        extractor = onnx.utils.Extractor(model)
        model = extractor.extract_model(list(INPUTS), ["variance" if network is stages[-1] else NEW_STATE, "change"])
        save_model(model, path)


def save_model(model: onnx.ModelProto, path: Path) -> None:
    for node in model.graph.node:
        del node.metadata_props[:]  # stack traces, with the paths of the machine that trained it
    onnx.save(model, path)


def _quantised(network: nn.Module, recording: StageInputs) -> onnx.ModelProto:
    rows, columns = torch.export.Dim("rows"), torch.export.Dim("columns")
    cells, blocks = ({1: count * rows, 2: count * columns} for count in (4, 2))
    with TemporaryDirectory() as folder, _quiet():
        exact, rounded = Path(folder, "exact.onnx"), Path(folder, "rounded.onnx")
        torch.onnx.export(
            network,
            tuple(map(torch.from_numpy, recording.inputs[0].values())),
            exact,
            input_names=INPUTS,
            output_names=OUTPUTS,
            dynamic_shapes=[cells, cells, blocks, None],
            external_data=False,
            verbose=False,
        )
        quantization.quantize_static(
            exact,
            rounded,
            recording,
            quantization.QuantFormat.QOperator,
            per_channel=True,
            reduce_range=True,  # 7-bit weights can't overflow on a CPU without VNNI, so every CPU gives the same result
            activation_type=quantization.QuantType.QUInt8,
            calibrate_method=quantization.CalibrationMethod.Percentile,
            extra_options={"CalibPercentile": COVERED, "CalibTensorRangeSymmetric": True},
            nodes_to_quantize=_rounded_in_training(onnx.load(exact).graph),
        )
        return onnx.load(rounded)


@contextmanager
def _quiet() -> Iterator[None]:
    """The exporter and the quantiser print a screen of advice for each stage."""
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings(action="ignore"), redirect_stdout(None):
            yield
    finally:
        logging.disable(logging.NOTSET)


def _pass_state_in_8_bits(graph: onnx.GraphProto, scaling: list[Array] | None) -> list[Array]:
    """Takes the scale and zero point of the previous stage's new state, and returns this one's."""
    constants, byte = {tensor.name: tensor for tensor in graph.initializer}, onnx.TensorProto.UINT8
    (turned,) = next(node.output for node in graph.node if INPUTS[0] in node.input)
    rounding, widening = (next(node for node in graph.node if name in node.input) for name in (turned, NEW_STATE))
    for name, value in zip(rounding.input[1:], scaling or (), strict=False):
        constants[name].CopyFrom(onnx.numpy_helper.from_array(value, name))
    rounding.CopyFrom(onnx.helper.make_node("Identity", [turned], rounding.output))
    graph.input[0].type.tensor_type.elem_type = byte
    del graph.value_info[:]
    graph.value_info.append(onnx.helper.make_tensor_value_info(NEW_STATE, byte, [None] * 4))
    return [onnx.numpy_helper.to_array(constants[name]) for name in widening.input[1:]]


def _rounded_in_training(graph: onnx.GraphProto) -> list[str]:
    """The convolutions and what lies between them. The local units around them stay in floats."""
    nodes = [node for node in graph.node if node.op_type in ("Conv", "Clip", "Add", "Mul", "Transpose", "Reshape")]
    inside = set[str]()
    for node in nodes:
        if node.op_type == "Conv" or inside.intersection(node.input):
            inside.update(node.output)
    return [node.name for node in nodes if inside.intersection(node.output)]
