"""From the exported stages back to PyTorch's, and how closely the two agree."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import torch
from torch import Tensor, nn

from training.examples import Example
from training.fitting import predict
from training.network import StageNetwork
from vbdeblur.core.arrays import Array
from vbdeblur.core.networks import load_network
from vbdeblur.solvers.unrolled.network import STAGES, file_of


def files_in(folder: Path, kind: str) -> list[Path]:
    return [folder / file_of(kind, index).name for index in range(STAGES[kind])]


def load_stages(kind: str, start: Path | None) -> nn.ModuleList:
    """From a folder of ONNX files, a PyTorch checkpoint, or random weights."""
    stages = nn.ModuleList(StageNetwork(kind == "chroma") for _ in range(STAGES[kind]))
    if start and start.is_dir():
        for stage, path in zip(stages, files_in(start, kind), strict=True):
            # Only the last stage is exported with its variance.
            unused = {name: value for name, value in stage.state_dict().items() if name.startswith("log_variance")}
            stage.load_state_dict(unused | _parameters(onnx.load(path).graph))
    elif start:
        stages.load_state_dict(torch.load(start, "cpu"))
    return stages


def _parameters(graph: onnx.GraphProto) -> dict[str, Tensor]:
    """The integers times their scales, whose zero points are 0."""
    stored = {tensor.name: onnx.numpy_helper.to_array(tensor) for tensor in graph.initializer}
    found: dict[str, Array] = {name: value for name, value in stored.items() if name.endswith((".weight", ".bias"))}
    for node in graph.node:
        if node.op_type == "QLinearConv":
            _, input_scale, _, weight, scale, _, _, _, bias = node.input
            found[weight.removesuffix("_quantized")] = stored[weight] * stored[scale].reshape(-1, 1, 1, 1)
            found[bias.removesuffix("_quantized")] = stored[bias] * stored[scale] * stored[input_scale]
    # The exporter transposes these, and they lose their names. Only the variance's has a bias.
    biased = {name for node in graph.node if "log_variance.bias" in node.input for name in node.input}
    for node in graph.node:
        if node.op_type == "MatMul":
            found["log_variance.weight" if node.output[0] in biased else "change.weight"] = stored[node.input[1]].T
    # "hints" is the shipped files' name for that layer.
    return {
        name.replace("hints.", "conditioning."): torch.tensor(value.astype(np.float32)) for name, value in found.items()
    }


def exported_stages(folder: Path, kind: str) -> list[Any]:
    """For `fitting.predict`, run by onnxruntime."""

    def run(session: Any, state: Tensor, *others: Tensor) -> Sequence[Tensor]:
        names = [slot.name for slot in session.get_inputs()]
        examples = zip(state.to(torch.uint8), *others, strict=True)
        each = [
            session.run(None, {n: part[None].numpy() for n, part in zip(names, parts, strict=True)})
            for parts in examples
        ]
        state_or_variance, change = (torch.from_numpy(np.concatenate(output)) for output in zip(*each, strict=True))
        return state_or_variance, change, state_or_variance

    return [partial(run, load_network(path)) for path in files_in(folder, kind)]


@torch.no_grad()
def disagreement(stages: nn.ModuleList, folder: Path, kind: str, batch: Example) -> tuple[float, float]:
    """Of the exported stages with those, in the median example.

    The means' RMS difference over their RMS error, and the mean absolute log ratio of the variances.
    """
    problem, transfers, target = batch
    (ours, our_variance), (theirs, their_variance) = (
        predict(each, problem, transfers, kind == "chroma")
        for each in (list(stages.cpu().eval()), exported_stages(folder, kind))
    )

    def total(values: Tensor) -> Tensor:
        return (target.frame * values).sum((1, 2))

    means = (total((ours - theirs) ** 2) / total((ours - target.truth) ** 2)).sqrt()
    variances = total((our_variance / their_variance).log().abs()) / total(torch.ones(()))
    return float(means.nanmedian()), float(variances.nanmedian())
