"""transformers' ESM-2, trained the plain way on padded batches."""

from functools import partial

import torch
from comparing import perturbed, save_samples, train_steps
from torch.nn.utils.rnn import pad_sequence
from transformers import EsmConfig, EsmForMaskedLM

PAD, MASK = 1, 32


def random_model(**overrides):
    torch.manual_seed(0)
    settings = {
        "vocab_size": 33,
        "hidden_size": 48,
        "num_hidden_layers": 2,
        "num_attention_heads": 4,
        "intermediate_size": 70,
        "position_embedding_type": "rotary",
        "token_dropout": True,
        "mask_token_id": MASK,
        "pad_token_id": PAD,
        "hidden_dropout_prob": 0.0,
        "attention_probs_dropout_prob": 0.0,
        "layer_norm_eps": 1e-5,
    }
    return perturbed(EsmForMaskedLM(EsmConfig(**settings | overrides))).train()


def write_samples(folder):
    """Samples of unequal length. One has no label, and one holds <pad>, as masking can leave it."""
    generator = torch.Generator().manual_seed(1)
    samples = []
    for length, labelled in [(19, 1), (130, 30), (7, 0), (42, 7), (3, 1), (64, 9), (25, 4)]:
        ids = torch.randint(4, 24, (length,), generator=generator)
        chosen = torch.randperm(length, generator=generator)[:labelled]
        labels = torch.full_like(ids, -100).index_put((chosen,), ids[chosen])
        ids[chosen[:-1]] = MASK
        if length == 42:
            ids[chosen[-1]] = PAD
        samples.append({"input_ids": ids, "labels": labels})
    save_samples(folder, samples)
    return samples


def loss_of(model, samples):
    def padded(tensors, value):
        return pad_sequence(tensors, batch_first=True, padding_value=value)

    return model(
        input_ids=padded([s["input_ids"] for s in samples], PAD),
        attention_mask=padded([torch.ones_like(s["labels"]) for s in samples], 0),
        labels=padded([s["labels"] for s in samples], -100),
    ).loss


def weights_of(model):
    return {n: p.detach().clone() for n, p in model.named_parameters() if "contact_head" not in n}


def train(model, optimizer, samples, steps, batch, clip_norm=float("inf")):
    return train_steps(model, optimizer, partial(loss_of, model), samples, steps, batch, clip_norm)
