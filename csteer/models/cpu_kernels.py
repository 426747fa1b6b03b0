"""Quicker kernels for a frozen model on a CPU. They come with torch, and nothing is compiled.

torch's own float32 products use a library that is slow on many CPUs, and in bfloat16 it lays out
each weight anew for every product. oneDNN is about twice as fast, and keeps a weight in the layout that it reads.
In int8 it is twice as fast again.
"""

import math
import os
from functools import cache, cached_property, partial
from typing import Any

import torch
from torch import Tensor, nn
from transformers import AttentionInterface, AttentionMaskInterface

MOST_BYTES = 4 << 30  # of weights, since they are then held twice
QUERIES = 1024  # that attend at one go, so that their scores stay in the CPU's cache
# The blocks of SmolVLM's towers. No other tower's answers were compared in int8.
INT8_BLOCKS = ("Idefics3EncoderLayer", "SmolVLMEncoderLayer")
MIXED = 64  # channels that are rotated together
_TOWER = "csteer_tower"
_product: Any = getattr(torch.ops.mkldnn, "_linear_pointwise", None)


def use_cpu_kernels(model: Any) -> None:
    """It does nothing where the kernels do not apply. In float32 the results stay exact."""
    can = torch.cpu.get_capabilities()
    has_dtype = {torch.float32: can.get("avx2"), torch.bfloat16: can.get("avx512_bf16") or can.get("amx_bf16")}
    is_plain = all(weight.device.type == "cpu" and weight.dtype == model.dtype for weight in model.parameters())
    if not (_product and is_plain and has_dtype.get(model.dtype) and model.get_memory_footprint() < MOST_BYTES):
        return
    # oneDNN and torch each keep 1,024 kernels by their shapes. Ours seldom come again, and they hold much memory.
    for name in ("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "LRU_CACHE_CAPACITY"):
        os.environ.setdefault(name, "128")
    if not _is_right(_PackedLinear, model.dtype):
        return
    for module in model.modules():
        if type(module) is nn.Linear:
            module.forward = _PackedLinear(module)  # type: ignore[assignment]
        elif type(module) is nn.Conv2d:  # so that the patches come out one after the other, as the blocks read them
            module.to(memory_format=torch.channels_last)
    if model.dtype == torch.bfloat16 and can.get("avx512_vnni") and _is_right(_Int8Linear, model.dtype):
        blocks = [module for module in model.modules() if type(module).__name__ in INT8_BLOCKS]
        for module in nn.ModuleList(blocks).modules():
            if type(module) is nn.Linear and module.in_features % MIXED == 0:
                module.forward = _Int8Linear(module)  # type: ignore[assignment]
    for module in model.modules():
        if hasattr(module, "fc1") and type(getattr(module, "activation_fn", None)).__name__ == "GELUTanh":
            _speed_up_gelu(module, fuse=bool(can.get("avx512_f")))
    attention = getattr(getattr(model.config, "vision_config", None), "_attn_implementation", None)
    if attention == "sdpa" and can.get("avx512_f"):  # with AVX2, SDPA is as fast
        model.set_attn_implementation({"vision_config": _TOWER})


def _speed_up_gelu(mlp: Any, fuse: bool) -> None:
    """A SigLIP tower's activation. oneDNN can fuse it into the product before it, but is slow at that with AVX2."""
    if fuse:
        mlp.fc1.forward, mlp.activation_fn = partial(mlp.fc1.forward.packed, then="gelu"), nn.Identity()
    else:
        mlp.activation_fn.forward = _gelu_in_place


def _gelu_in_place(hidden: Tensor) -> Tensor:
    """The usual formula, with a sigmoid for its slower tanh: (1 + tanh(u)) / 2 is sigmoid(2u)."""
    scale = hidden.new_tensor(math.sqrt(8 / math.pi))
    for rows in hidden.split(64, dim=-2):  # few enough to stay in the CPU's cache
        twice_u = torch.addcmul(scale, rows, rows, value=0.044715 * float(scale)).mul_(rows)
        rows.mul_(twice_u.sigmoid_())
    return hidden


@cache
@torch.no_grad()
def _is_right(kernel: type["_PackedLinear"], dtype: torch.dtype) -> bool:
    """torch does not promise these operators, so each is tried on a small product before it is used."""
    with torch.random.fork_rng(devices=[]):
        linear, given = nn.Linear(MIXED, MIXED, dtype=dtype), torch.randn(8, MIXED, dtype=dtype)
    try:
        return torch.allclose(kernel(linear)(given), linear(given), atol=0.1)
    except (RuntimeError, AttributeError):
        return False


class _PackedLinear:
    def __init__(self, linear: nn.Linear) -> None:
        self._linear = linear

    def __call__(self, given: Tensor) -> Tensor:
        return _WithGradient.apply(given, self) if given.requires_grad else self.packed(given)

    def packed(self, given: Tensor, then: str = "none") -> Tensor:
        return _product(given, self._weight, self._linear.bias, then, [], "tanh")

    def backward(self, gradient: Tensor) -> Tensor:
        return _product(gradient, self._transposed, None, "none", [], "")

    @cached_property
    def _weight(self) -> Tensor:
        return torch.ops.mkldnn._reorder_linear_weight(self._linear.weight, QUERIES)

    @cached_property
    def _transposed(self) -> Tensor:
        return torch.ops.mkldnn._reorder_linear_weight(self._linear.weight.T.contiguous(), QUERIES)


class _Int8Linear(_PackedLinear):
    """A few channels are far larger than the rest, and would leave those few of the 8 bits.

    So the input and the weight are both rotated first, which evens the channels out and keeps their product.
    """

    def packed(self, given: Tensor, then: str = "none") -> Tensor:
        bias, rotated = self._linear.bias, _rotated(given)
        largest = _largest(rotated)
        if then != "none":  # an activation is fused only where all tokens have one scale
            codes, step = _in_8_bits(rotated, largest.max())
            return self._product_of(codes, float(step), bias.float(), then)
        codes, steps = _in_8_bits(rotated, largest)
        return torch.addcmul(bias, self._product_of(codes, 1.0, None, then), steps)

    def _product_of(self, codes: Tensor, step: float, bias: Tensor | None, then: str) -> Tensor:
        # With signed inputs, oneDNN falls back on a kernel that is a thousand times slower.
        unsigned = codes.view(torch.uint8).bitwise_xor_(128)
        return torch.ops.onednn.qlinear_pointwise(
            unsigned, step, 128, *self._codes, bias, 1.0, 0, torch.bfloat16, then, [], "tanh"
        )

    @cached_property
    def _codes(self) -> tuple[Tensor, Tensor, Tensor]:
        """The weight, with each row's step and zero."""
        rotated = _rotated(self._linear.weight)
        codes, steps = _in_8_bits(rotated, _largest(rotated))
        packed = torch.ops.onednn.qlinear_prepack(codes, [QUERIES, codes.shape[1]])
        return packed, steps.float().flatten(), torch.zeros(len(codes), dtype=torch.long)


def _rotated(rows: Tensor) -> Tensor:
    return _product(rows.reshape(-1, MIXED), _hadamard(), None, "none", [], "").view(rows.shape)


@cache
def _hadamard() -> Tensor:
    matrix = torch.ones(1, 1)
    while len(matrix) < MIXED:
        matrix = torch.kron(matrix, torch.tensor([[1.0, 1.0], [1.0, -1.0]]))
    return (matrix / MIXED**0.5).bfloat16()


def _largest(rows: Tensor) -> Tensor:
    # Without its sign bit, a bfloat16 sorts like an integer, and those are compared several times as fast.
    return (rows.view(torch.int16) & 0x7FFF).amax(-1, keepdim=True).view(torch.bfloat16)


def _in_8_bits(values: Tensor, largest: Tensor) -> tuple[Tensor, Tensor]:
    """Whole numbers, and the step that one stands for. `values` is used up."""
    step = largest.clamp(min=1e-12) / 126  # not 127, which rounding in bfloat16 could pass
    return values.div_(step).round_().to(torch.int8), step


class _WithGradient(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, given: Tensor, linear: _PackedLinear) -> Tensor:
        context.linear = linear
        return linear.packed(given)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None]:
        return context.linear.backward(gradient), None


def _tower_attention(
    module: Any, query: Tensor, key: Tensor, value: Tensor, attention_mask: Any, **options: Any
) -> tuple[Tensor, Any]:
    """The arguments are [pictures, heads, patches, dim]."""
    is_causal = options.get("is_causal", getattr(module, "is_causal", True))
    if attention_mask is None and options.get("position_bias") is None and not is_causal and key.shape == query.shape:
        attended = _attend_by_heads(query, key, value, options.get("scaling") or query.shape[-1] ** -0.5)
        if attended.sum().isfinite():
            return attended, None
    return AttentionInterface()["sdpa"](module, query, key, value, attention_mask, **options)


def _attend_by_heads(query: Tensor, key: Tensor, value: Tensor, scaling: float) -> Tensor:
    """The softmax is powers of two over their sum, in half of torch's time. After an overflow it is not finite."""
    query = query * (scaling / math.log(2))
    key = key - key.mean(2, keepdim=True)  # the softmax stays the same, and no row's sum is below 1
    attended = query.new_empty(query.transpose(1, 2).shape)
    for picture in range(len(query)):
        for head in range(query.shape[1]):
            keys, values = key[picture, head].contiguous(), value[picture, head].T.contiguous()
            for start in range(0, query.shape[2], QUERIES):
                rows = slice(start, start + QUERIES)
                weights = _product(query[picture, head, rows], keys, None, "none", [], "").exp2_()
                totals = weights.sum(-1, keepdim=True).nan_to_num_(posinf=math.nan)
                torch.div(_product(weights, values, None, "none", [], ""), totals, out=attended[picture, rows, head])
    return attended


AttentionInterface.register(_TOWER, _tower_attention)
AttentionMaskInterface.register(_TOWER, AttentionMaskInterface()["sdpa"])
