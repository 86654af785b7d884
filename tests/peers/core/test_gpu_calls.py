"""The host's calls of GPU operators, made on the CPU. PyTorch's meta kernels judge their arguments,
and mocks that follow the operators' documented layouts give their results."""

import pytest
import torch
from conftest import BUILD
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.testing._internal.common_quantized import _floatx_unpacked_to_f32, to_blocked
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_map_only

torch.ops.load_library(BUILD / "tests/libgpu_calls.so")
aten, host = torch.ops.aten, torch.ops.host
RECIPES = ["one scale", "blocks of 128", "mxfp8", "nvfp4"]


def decoded(codes):
    if codes.dtype != torch.float4_e2m1fn_x2:
        return codes.float()
    packed = codes.view(torch.uint8)
    return _floatx_unpacked_to_f32(torch.stack([packed & 15, packed >> 4], -1).flatten(1), 2, 1)


def scaled(codes, scales):
    values = decoded(codes)
    rows, columns = values.shape
    if scales.dtype != torch.float32:
        blocks = columns // (32 if scales.dtype == torch.float8_e8m0fnu else 16)
        places = to_blocked(torch.arange(1, rows * blocks + 1).view(rows, blocks))
        assert places.shape == scales.shape
        plain = torch.empty(rows * blocks + 1).index_put((places,), scales.float())
        scales = plain[1:].view(rows, blocks)
    elif scales.numel() > 1:  # the rule of is_blockwise_1x128_scaling, which meta kernels omit
        assert scales.stride() == (1, rows)
        assert scales.size(1) == columns / 128 > 1
    else:
        return values * scales
    return values * scales.repeat_interleave(columns // scales.size(1), 1)


def scaled_mm(a, b, scale_a, scale_b, bias=None, scale_result=None, out_dtype=None):
    assert {a.dtype, b.dtype} != {torch.float8_e5m2}
    assert bias is None or bias.dtype == out_dtype == torch.bfloat16
    product = scaled(a, scale_a) @ scaled(b.t(), scale_b.t()).t()
    return (product if bias is None else product + bias).to(out_dtype)


def packed_attention(q, k, v, starts, causal, scale, window_size_left=None, window_size_right=None):
    """FlashAttention's rules: a sample's last query is level with its last key."""
    query_starts, key_starts, longest_query, longest_key = starts
    assert q.size(2) % 8 == 0
    assert query_starts.dtype == key_starts.dtype == torch.int32
    assert (query_starts[-1], key_starts[-1]) == (len(q), len(k))
    assert (query_starts.diff().max(), key_starts.diff().max()) == (longest_query, longest_key)
    k, v = (x.repeat_interleave(q.size(1) // k.size(1), 1) for x in (k, v))
    outputs = []
    for i in range(len(query_starts) - 1):
        asks, keys = slice(*query_starts[i : i + 2]), slice(*key_starts[i : i + 2])
        scores = torch.einsum("qhd,khd->hqk", q[asks], k[keys]) * scale
        _, rows, columns = scores.shape
        ahead = torch.arange(columns) - torch.arange(columns - rows, columns)[:, None]
        hidden = ahead > (0 if causal else window_size_right or columns)
        hidden |= ahead < -(columns if window_size_left is None else window_size_left)
        weights = scores.masked_fill(hidden, -torch.inf).softmax(-1)
        outputs.append(torch.einsum("hqk,khd->qhd", weights, v[keys]))
    return torch.cat(outputs)


class AsOnGpu(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.calls, self.rest = 0, []

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        name = func.overloadpacket.__name__
        if name not in ("_scaled_mm", "_flash_attention_forward", "_flash_attention_backward"):
            return func(*args, **kwargs)
        self.calls += 1
        shapes = self.by_meta_kernel(func, args, kwargs)
        if name == "_scaled_mm":
            result = scaled_mm(*args, **kwargs)
            assert (result.shape, result.dtype) == (shapes.shape, shapes.dtype)
            return result
        if name == "_flash_attention_forward":
            self.rest = [torch.zeros(t.shape, dtype=t.dtype) for t in shapes[1:]]
            return packed_attention(*args[:3], args[3:7], args[8], **kwargs), *self.rest
        assert [t.shape for t in (args[5], *args[12:14])] == [t.shape for t in self.rest[:3]]
        # Autograd is off below a dispatch mode.
        with torch._C._SetExcludeDispatchKeyGuard(
            torch._C.DispatchKey.AutogradFunctionality, False
        ):
            inputs = [x.detach().requires_grad_() for x in args[1:4]]
            with torch.enable_grad():
                output = packed_attention(*inputs, args[6:10], args[11], **kwargs)
            return torch.autograd.grad(output, inputs, args[0])

    @staticmethod
    def by_meta_kernel(func, args, kwargs):
        with FakeTensorMode():

            def on_gpu(t):
                return torch.empty_strided(t.shape, t.stride(), dtype=t.dtype, device="cuda")

            return func(*tree_map_only(torch.Tensor, on_gpu, args), **kwargs)


def both_passes(layer, inputs, upstream):
    leaves = [x.clone().requires_grad_() for x in inputs]
    output = layer(*leaves)
    return [output.detach(), *torch.autograd.grad(output, leaves, upstream)]


def error(got, expected):
    return float((got.float() - expected.float()).norm() / expected.float().norm())


def linear_problem(rows, width, outputs, dtype):
    torch.manual_seed(0)

    def uneven(*shape):
        return (torch.randn(shape) * torch.randn(shape[0], 1).exp()).to(dtype)

    inputs = [uneven(rows, width), uneven(outputs, width), torch.randn(outputs).to(dtype)]
    return inputs, uneven(rows, outputs)


@pytest.mark.parametrize("shape", [(384, 640, 256), (37, 50, 9), (1, 128, 16)])
@pytest.mark.parametrize("recipe", RECIPES)
def test_the_hardware_matmuls_match_the_emulation(recipe, shape):
    def results(emulated):
        def layer(*inputs):
            return host.quantised(*inputs, RECIPES.index(recipe), emulated, 1)

        return both_passes(layer, *linear_problem(*shape, torch.bfloat16))

    with AsOnGpu() as gpu:
        got = results(emulated=False)
    assert gpu.calls == 3
    for mine, expected in zip(got, results(emulated=True), strict=True):
        assert error(mine, expected) < 2**-7


def test_the_cpu_has_a_real_scaled_mm_for_one_scale():
    inputs, _ = linear_problem(37, 50, 32, torch.bfloat16)
    got, expected = (host.quantised(*inputs, 0, emulated, 1) for emulated in (False, True))
    assert error(got, expected) < 2**-7


def test_fp4_gradients_have_no_bias_from_their_own_rounding():
    """With an input and a weight that FP4 holds exactly, only the gradient is rounded."""
    torch.manual_seed(0)
    x, w = torch.zeros(64, 32), torch.randint(-1, 2, (48, 32)) * 6.0
    x[::16] = torch.randint(-1, 2, (4, 32)) * 6.0  # the rotation spreads each over its 16 rows
    g = torch.randn(64, 48)

    def gradients(key):
        return both_passes(lambda *xs: host.quantised(*xs, 3, True, key), [x, w, w[:, 0]], g)[1:3]

    estimates = [gradients(key) for key in range(200)]
    for i, exact in enumerate([g @ w, g.T @ x]):
        assert 0.1 < error(estimates[0][i], exact) < 0.2
        assert error(torch.stack([estimate[i] for estimate in estimates]).mean(0), exact) < 0.025


# Each is (query row, queries, their first position, key row, keys).
SEGMENTS = {
    "whole": [(0, 1, 0, 0, 1), (1, 33, 0, 1, 33), (34, 20, 0, 34, 20)],
    "split": [(0, 20, 3, 9, 70), (20, 41, 29, 9, 70)],
    "last rows": [(0, 1, 4, 0, 5), (1, 1, 6, 5, 7)],
}


@pytest.mark.parametrize("samples", SEGMENTS)
@pytest.mark.parametrize(
    ("heads", "kv_heads", "size", "causal", "window"),
    [(2, 2, 16, False, 0), (4, 2, 24, True, 0), (3, 1, 5, True, 7)],
)
def test_packed_flash_attention_matches_the_cpu_kernel(
    samples, heads, kv_heads, size, causal, window
):
    torch.manual_seed(0)
    first_query, queries, _, first_key, keys = SEGMENTS[samples][-1]
    query, upstream = torch.randn(2, first_query + queries, heads * size)
    inputs = [query, *torch.randn(2, first_key + keys, kv_heads * size)]
    segments = [number for segment in SEGMENTS[samples] for number in segment]

    def results(by_flash):
        def layer(*xs):
            return host.attend(*xs, size, causal, window, segments, by_flash)

        return both_passes(layer, inputs, upstream)

    with AsOnGpu() as gpu:
        got = results(by_flash=True)
    assert gpu.calls == 2
    for mine, expected in zip(got, results(by_flash=False), strict=True):
        assert error(mine, expected) < 1e-5


def test_bf16_weight_gradients_go_straight_into_an_fp32_buffer():
    class Recorder(TorchDispatchMode):
        def __torch_dispatch__(self, func, types, args=(), kwargs=None):
            if func != aten.addmm.dtype_out:
                return func(*args, **kwargs or {})
            sums.append(aten.addmm.dtype(*args))  # a build without CUDA cannot fake the `out` form
            return kwargs["out"]

    sums = []
    with FakeTensorMode():
        weight, x, g = (
            torch.empty(shape, dtype=torch.bfloat16, device="cuda")
            for shape in [(9, 50), (37, 50), (37, 9)]
        )
        buffer = torch.empty(9, 50, device="cuda")
        with Recorder():
            host.add_weight_gradient(weight.requires_grad_(), buffer, x, g)
    assert [(t.shape, t.dtype) for t in sums] == [(buffer.shape, buffer.dtype)]
