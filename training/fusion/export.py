"""Save the network for onnxruntime, and read its weights back. They are stored in 16 bits, and used in 32."""

from __future__ import annotations

from pathlib import Path

import numpy as np
import onnx
import torch
from torch import Tensor, nn
from torch.nn import functional

from training.export import save_model
from training.fusion.network import FusionNetwork
from vbdeblur.blind.fusion import STRIDE

STORED = ".float16"


class Packed(nn.Module):
    """With the inputs and the one output that `vbdeblur.blind.fusion` expects."""

    def __init__(self, network: FusionNetwork) -> None:
        super().__init__()
        self.network = network

    def forward(self, planes: Tensor, clues: Tensor) -> Tensor:
        mean, variance, trust, blur = self.network(*planes.split(3, 1), clues)
        size = blur[:, :1].clip(0.01)
        root = functional.interpolate(torch.cat([size, blur[:, 1:]], 1) * (size.exp() - 1) / size, scale_factor=4)
        return torch.cat([mean, variance, trust, root], 1)


def export(network: FusionNetwork, path: Path) -> None:
    sides = {axis: STRIDE * torch.export.Dim(name) for axis, name in ((2, "rows"), (3, "columns"))}
    example = (torch.rand(1, 9, 10 * STRIDE, 12 * STRIDE), torch.rand(1, 3))
    packed = Packed(network).to(memory_format=torch.contiguous_format).eval()  # type: ignore[call-overload]
    program = torch.onnx.export(
        packed, example, input_names=["planes", "clues"], dynamic_shapes=[sides, None], verbose=False
    )
    assert program
    model, weights = program.model_proto, dict(packed.named_parameters())
    for tensor in model.graph.initializer:
        if (name := tensor.name) in weights:
            tensor.CopyFrom(onnx.numpy_helper.from_array(weights[name].detach().half().numpy(), name + STORED))
            model.graph.node.insert(0, onnx.helper.make_node("Cast", [tensor.name], [name], to=onnx.TensorProto.FLOAT))
    del model.graph.value_info[:]
    save_model(model, path)


def load_weights(network: FusionNetwork, path: Path) -> None:
    stored = {tensor.name: tensor for tensor in onnx.load(path).graph.initializer}
    for name, values in Packed(network).named_parameters():
        values.data.copy_(torch.from_numpy(onnx.numpy_helper.to_array(stored[name + STORED]).astype(np.float32)))
