"""Compares a finished graph with the eager model, in its values and in its gradients."""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from .evaluate import Evaluator, are_close, random_normal, random_parameter, size_at
from .export import first_line, set_training
from .graph import SOURCES, Graph, Refusal, Value, numel
from .probe import Call, Probe

# Each sample has a length, and a size of its layers' outputs. Large ones show clipping and caps.
SAMPLES = ((2, 0.1), (10, 1.0), (1, 1.0), (3, 6.0))
TOLERANCE, MAX_REAL_ELEMENTS, MAX_CHECKED_ELEMENTS = 2e-4, 1 << 28, 1 << 31
LOGITS = ("the logits", 0)


class GraphRun(Evaluator):
    def __init__(self, length: int, parameters: dict[str, Tensor]) -> None:
        super().__init__(length)
        self.parameters = parameters

    def parameter(self, value: Value) -> Tensor:
        return self.parameters[value.name]

    def logits(self, graph: Graph) -> Tensor:
        for step in graph.steps:
            try:
                self.run(step)
            except (RuntimeError, IndexError) as error:
                raise Refusal(step.module, f"fails as a graph ({first_line(error)})") from error
        x, head = self[graph.result], graph.head
        if head is None:
            return x
        x = functional.linear(x, self[head.weight], self.find(head.bias)) * head.scale
        return (x / head.softcap).tanh() * head.softcap if head.softcap else x


class Check:
    """Keeps the eager model's results, which several graphs may be compared with."""

    def __init__(self, model: Any, graph: Graph, transposed: set[str], lengths: set[int]) -> None:
        self.model = model
        samples = [*SAMPLES, *((length, 1.0) for length in sorted(lengths))]
        self.lengths = [min(length, graph.max_length) for length, _ in samples]
        check_memory(graph, self.lengths)
        counts = torch.tensor(self.lengths)
        self.samples = torch.arange(len(samples)).repeat_interleave(counts)
        self.scales = torch.tensor([scale for _, scale in samples])[self.samples]
        self.positions = torch.cat([torch.arange(length) for length in self.lengths])
        self.tokens = torch.arange(len(self.samples)).split(self.lengths)
        generator = torch.Generator().manual_seed(0)
        self.ids = torch.randint(id_limit(model), self.samples.shape, generator=generator)
        self.order = torch.randperm(len(self.samples), generator=generator)

        self.stored = model.state_dict(keep_vars=True)
        self.real = self.fill_parameters(graph)
        self.matrices = [
            (name, p)
            for name, p in model.named_parameters()
            if name not in self.real and p.dim() == 2
        ]
        self.parameters = {n: t.T if n in transposed else t for n, t in self.stored.items()}
        set_training(model)
        try:
            self.expected = self.run_eager()
        finally:
            model.eval()

    def fill_parameters(self, graph: Graph) -> dict[str, Tensor]:
        """Gives random values to all but the matrices that only layers use."""
        real = {}
        for value, users in graph.users().items():
            in_layers = all(
                user.op in ("runtime.linear", "runtime.embedding", "") for user in users
            )
            if value.name and not (len(value.shape) == 2 and in_layers):
                real[value.name] = self.stored[value.name]
        if sum(tensor.numel() for tensor in real.values()) > MAX_REAL_ELEMENTS:
            largest = max(real, key=lambda name: real[name].numel())
            raise Refusal(largest, "is large, and is not the weight of a linear layer on tokens")
        for name, tensor in real.items():
            tensor.data = random_parameter(name, tensor.shape)
        return real

    def run_eager(self) -> Probe:
        probe = Probe(self.matrices, self.scales)
        for tokens in self.tokens:
            probe.start(tokens)
            with probe:
                logits = self.model(input_ids=self.ids[tokens][None], use_cache=False).logits
            probe.record(LOGITS, logits)
        return probe

    def run_graph(self, graph: Graph) -> Probe:
        """Packed rows are shuffled, so that any use of a neighbouring row shows."""
        probe = Probe(self.matrices, self.scales)
        for tokens in [self.order] if graph.is_packed else self.tokens:
            probe.start(tokens)
            run = GraphRun(int(self.positions[tokens].max()) + 1, self.parameters)
            run.ids, run.samples = self.ids[tokens], self.samples[tokens]
            run.positions = self.positions[tokens]
            with probe:
                logits = run.logits(graph)
            probe.record(LOGITS, logits)
        return probe

    def gradients(self, probe: Probe, calls: Iterable[Call], weights: Tensor) -> dict[Call, Tensor]:
        """Returns the gradients of a random sum of the layers' inputs, with a weight per token."""
        inputs = [(call, probe.recorded(call)) for call in calls]
        sums = [
            (x.nan_to_num() * random_normal(call, x.shape) * weights[:, None]).sum()
            for call, x in inputs
            if x.requires_grad
        ]
        leaves = probe.outputs | {(n, -1): p for n, p in self.real.items() if p.requires_grad}
        found = torch.autograd.grad(
            sums, list(leaves.values()), retain_graph=True, materialize_grads=True
        )
        return dict(zip(leaves, found, strict=True))

    def compare(self, graph: Graph, reason: str) -> None:
        """`reason` explains a difference in the forward pass."""
        got, expected = self.run_graph(graph), self.expected
        self.compare_inputs(got, expected, reason)
        with torch.no_grad():
            self.compare_inputs(got, self.run_eager(), "differs between training and evaluation")
        weights = (self.scales <= 1).float()  # Saturated functions have noisy gradients.
        ours, theirs = (self.gradients(probe, got.inputs, weights) for probe in (got, expected))
        floor = max(gradient.nan_to_num().norm() for gradient in theirs.values()) * 1e-3
        for call, gradient in ours.items():
            error = (gradient - theirs[call]).nan_to_num().norm()
            if error > 5 * TOLERANCE * max(theirs[call].nan_to_num().norm(), floor):
                raise Refusal(
                    f"the computation after {module_of(call)}",
                    "has a backward pass of its own, which a trace does not capture",
                )
        if graph.is_packed:
            self.check_few_rows(graph)

    def compare_inputs(self, got: Probe, expected: Probe, reason: str) -> None:
        for call in got.inputs:
            ours = got.recorded(call)
            theirs = expected.recorded(call) if call in expected.inputs else ours[:0]
            if ours[self.scales == 1].isnan().any():
                raise Refusal(f"the computation before {module_of(call)}", "gives NaN in the check")
            if ours.shape != theirs.shape or not all(
                are_close(ours[tokens], theirs[tokens], TOLERANCE) for tokens in self.tokens
            ):
                raise Refusal(f"the computation before {module_of(call)}", reason)

    def check_few_rows(self, graph: Graph) -> None:
        """A rank may have one row of a micro-batch, or none."""
        for count in (0, 1):
            run = GraphRun(max(self.lengths), self.parameters)
            run.ids = run.samples = run.positions = torch.zeros(count, dtype=torch.long)
            with Probe(self.matrices, torch.ones(count)), torch.no_grad():
                run.logits(graph)

    def check_is_causal(self) -> None:
        is_early = self.positions < 2
        gradients = self.gradients(self.expected, self.expected.inputs, is_early.float())
        for call in self.expected.outputs:
            gradient = gradients[call].nan_to_num()
            if gradient[~is_early].norm() > 1e-5 * gradient.norm():
                reason = "lets a token see later ones, so the model is not causal"
                if getattr(self.model.config, "is_decoder", True) is False:
                    reason += '; set model.config_overrides to {"is_decoder": true}'
                raise Refusal(f"the computation after {module_of(call)}", reason)

    def check_loss(self) -> None:
        """Some models expect labels that are already shifted, which is no difference here."""
        tokens = max(self.tokens, key=len)
        ids = self.ids[tokens] % self.expected.recorded(LOGITS).shape[1]
        probe = Probe(self.matrices, self.scales)
        probe.start(tokens)
        try:
            with probe, torch.no_grad():
                output = self.model(input_ids=ids[None], labels=ids[None], use_cache=False)
        except (ValueError, NotImplementedError):
            return  # It has no loss of its own for text alone.
        logits = output.logits[0].float()
        losses = (
            functional.cross_entropy(logits[:-1], ids[1:]),
            functional.cross_entropy(logits, ids),
        )
        if not any(are_close(loss, output.loss, 1e-5) for loss in losses):
            raise Refusal("", "has a loss other than the cross-entropy of its logits")


def check_memory(graph: Graph, lengths: list[int]) -> None:
    """The reference implementation of a state-space layer may pad each sample to a long chunk."""
    counts = {
        step: sum(size_at(numel(x.shape), length) for x in step.outputs for length in lengths)
        for step in graph.steps
        if step.op not in (*SOURCES, "reshape", "permute", "expand")
    }
    if sum(counts.values()) > MAX_CHECKED_ELEMENTS:
        gigabytes = 4 * sum(counts.values()) / 1e9
        reason = f"and the rest need {gigabytes:.0f} GB of activations for {sum(lengths)} tokens"
        raise Refusal(max(counts, key=counts.__getitem__).module, reason)


def id_limit(model: Any) -> int:
    return int(model.get_input_embeddings().weight.shape[0])


def module_of(call: Call) -> str:
    return call[0].removesuffix(".weight")
