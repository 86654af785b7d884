"""What every comparison of training with a reference model needs."""

import pytest
import torch
from safetensors.torch import save_file


def perturbed(model):
    """Biases, gains and zero projections are random too, so that a fault in any shows."""
    with torch.no_grad():
        for parameter in model.parameters():
            parameter.add_(0.1 * torch.randn_like(parameter))
    return model.eval()


def save_samples(folder, samples):
    """As the `tensors` dataset reads them."""
    tensors = {f"{i}.{key}": t for i, sample in enumerate(samples) for key, t in sample.items()}
    save_file(tensors, folder / "samples.safetensors")


def train_steps(model, optimizer, loss_of_batch, samples, steps, batch, clip_norm=float("inf")):
    """Yields each step's loss and gradient norm, after its update."""
    for step in range(steps):
        model.zero_grad()
        loss = loss_of_batch([samples[(step * batch + i) % len(samples)] for i in range(batch)])
        loss.backward()
        norm = torch.nn.utils.clip_grad_norm_(model.parameters(), clip_norm)
        optimizer.step()
        yield loss.item(), norm.item()


def assert_metrics_match(metrics, expected):
    for line, (loss, norm) in zip(metrics, expected, strict=True):
        assert line["loss"] == pytest.approx(loss, rel=1e-4)
        assert line["grad_norm"] == pytest.approx(norm, rel=1e-4)


def assert_updates_match(got, expected):
    """To 1e-3 of each tensor's norm, or of a thousandth of the largest norm if that is more."""
    floor = max(update.norm() for update in expected.values()) / 1000
    assert floor > 0
    for name, update in expected.items():
        assert (got[name] - update).norm() <= 1e-3 * max(update.norm(), floor), name
