"""What the tracer maps onto the host's kernels, and that its check catches what it cannot."""

import re

import pytest
import torch
from causal_lms import tiny_config
from runtime_tracer import kernels
from runtime_tracer.graph import Refusal
from runtime_tracer.trace import trace
from transformers.models.llama import modeling_llama as llama


def traced(kind="llama", **overrides):
    return trace(tiny_config(kind, num_hidden_layers=1, **overrides))


def block_operators(result):
    return [s.op for s in result.graph.steps if s.unit == 1 and s.op != "parameter"]


def change_mlp(monkeypatch, change):
    def forward(self, x):
        return self.down_proj(change(self.act_fn(self.gate_proj(x)) * self.up_proj(x)))

    monkeypatch.setattr(llama.LlamaMLP, "forward", forward)


def test_a_llama_block_has_the_layers_of_vlm():
    layers = ["norm", "linear", "attention", "linear", "norm", "linear", "activation", "linear"]
    assert block_operators(traced()) == [*(f"runtime.{name}" for name in layers), "add.Tensor"]


def test_a_function_that_is_only_nearly_a_kernel_stays_as_it_is():
    assert "clip" in block_operators(traced(hidden_act="gelu_10"))


def test_a_wrong_mapping_is_caught(monkeypatch):
    monkeypatch.setattr(kernels, "TOLERANCE", 1)  # Any activation then passes for GELU.
    with pytest.raises(Refusal, match=r"before model.layers.0.mlp.down_proj differs"):
        traced()


@pytest.mark.parametrize(
    "mix", [lambda x: x.cumsum(1), lambda x: x + torch.nn.functional.pad(x, (0, 0, 1, -1))]
)
def test_mixing_rows_is_noticed(monkeypatch, mix):
    change_mlp(monkeypatch, mix)
    assert "model.layers.0.mlp" in traced().mixes_rows


def test_mixing_channels_keeps_the_mlp_whole(monkeypatch):
    change_mlp(monkeypatch, lambda x: x - x.mean(-1, keepdim=True))
    result = traced()
    assert result.graph.is_packed
    assert not [name for name in result.splits.segments if "mlp" in name]


class HalvedGradient(torch.autograd.Function):
    forward = staticmethod(lambda context, x: x.clone())
    backward = staticmethod(lambda context, gradient: gradient / 2)


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        (HalvedGradient.apply, "backward pass of its own"),
        (lambda x: x.flip(1), "not causal"),
        (lambda x: x if x.sum() > 0 else -x, "mlp branches or loops on the values"),
        (lambda x: torch.stack(list(x.unbind(1)), 1), "mlp loops in Python"),
        (lambda x: x + 0 * torch.randn_like(x), "mlp uses the operator randn_like"),
    ],
)
def test_what_cannot_be_right_is_refused(monkeypatch, change, reason):
    change_mlp(monkeypatch, change)
    with pytest.raises(Refusal, match=reason):
        traced()


def test_training_and_evaluation_are_both_checked(monkeypatch):
    forward = llama.LlamaMLP.forward
    for in_training, reason in [
        (HalvedGradient.apply, "backward pass"),
        (torch.tanh, "evaluation"),
    ]:

        def changed(self, x, in_training=in_training):
            return in_training(forward(self, x)) if self.training else forward(self, x)

        monkeypatch.setattr(llama.LlamaMLP, "forward", changed)
        with pytest.raises(Refusal, match=reason):
            traced()


def test_the_window_comes_from_the_mask_and_not_from_a_keyword():
    result = traced("mistral", sliding_window=5000, max_position_embeddings=8192)
    assert [s.args[5] for s in result.graph.steps if s.op == "runtime.attention"] == [5000]


def test_a_branch_on_the_length_is_a_limit(monkeypatch):
    change_mlp(monkeypatch, lambda x: x if x.shape[1] <= 3000 else 2 * x)
    assert traced().graph.max_length == 3000


def test_longrope_and_position_tables_are_limits():
    factors = {"short_factor": [1.0] * 4, "long_factor": [4.0] * 4}
    rope = {"rope_type": "longrope", "rope_theta": 100.0, **factors}
    graph = traced("phi3", rope_parameters=rope, original_max_position_embeddings=64).graph
    assert (graph.max_length, bool(re.search("longrope", graph.length_reason))) == (64, True)
    assert traced("opt").graph.max_length == 128  # Its table has two more rows.
