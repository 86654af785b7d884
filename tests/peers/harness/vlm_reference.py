"""transformers' LLaVA at a tiny size, trained the plain way, one sample at a time."""

from functools import partial

import torch
from comparing import perturbed, save_samples, train_steps
from transformers import (
    AutoConfig,
    AutoModelForCausalLM,
    LlavaConfig,
    LlavaForConditionalGeneration,
)

VOCABULARY, IMAGE, PATCH, SIDE = 50, 7, 4, 12
VLM = ["model.plugin=vlm", "model.from=model"]
SGD = ["optimizer.name=sgd", "optimizer.lr=0.1", "train.steps=3", "train.batch_samples=3"]


def decoder_config(kind, **overrides):
    settings = {
        "vocab_size": VOCABULARY,
        "hidden_size": 24,
        "intermediate_size": 34,
        "num_hidden_layers": 2,
        "num_attention_heads": 4,
        "num_key_value_heads": 2,
    }
    return AutoConfig.for_model(kind, **settings | overrides)


def random_decoder(kind, **overrides):
    torch.manual_seed(0)
    return perturbed(AutoModelForCausalLM.from_config(decoder_config(kind, **overrides)))


def encoder_config(kind, **overrides):
    settings = {
        "hidden_size": 16,
        "intermediate_size": 22,
        "num_hidden_layers": 3,
        "num_attention_heads": 2,
        "image_size": 2 * SIDE if kind == "pixtral" else SIDE,
        "patch_size": PATCH,
    }
    return AutoConfig.for_model(kind, **settings | overrides)


def random_llava(encoder, decoder, **overrides):
    torch.manual_seed(0)
    settings = {"image_token_index": IMAGE}
    if encoder.model_type == "pixtral":
        settings |= {"vision_feature_layer": -1, "vision_feature_select_strategy": "full"}
    config = LlavaConfig(vision_config=encoder, text_config=decoder, **settings | overrides)
    return perturbed(LlavaForConditionalGeneration(config))


def pixtral(**overrides):
    decoder = decoder_config("mistral", **{"head_dim": 8, "sliding_window": None} | overrides)
    return random_llava(encoder_config("pixtral", hidden_act="silu"), decoder)


def clip_qwen(**overrides):
    decoder = decoder_config("qwen2", tie_word_embeddings=True, pad_token_id=9)
    return random_llava(encoder_config("clip_vision_model"), decoder, **overrides)


def loaded(kind, folder):
    model, report = kind.from_pretrained(folder, output_loading_info=True)
    assert not [name for names in report.values() for name in names if "pooler" not in name]
    return model


def updates_of(model, before):
    return {n: p.detach() - before[n] for n, p in model.named_parameters() if "pooler" not in n}


def write_samples(folder, config):
    """In batches of three, the second has no image. One sample has no answer."""
    torch.manual_seed(1)
    encoder = getattr(config, "vision_config", None)
    samples = []
    for sizes, length, answers in [
        ([(8, 20)], 9, 3),
        ([], 30, 12),
        ([(24, 4), (4, 8), (12, 12)], 12, 5),
        ([], 5, 1),
        ([], 2, 0),
        ([], 41, 40),
        ([(16, 16), (16, 16)], 7, 2),
    ]:
        ids, sample = torch.randint(IMAGE + 1, VOCABULARY, (length,)).tolist(), {}
        if encoder is not None and sizes:
            is_free = encoder.model_type == "pixtral"
            sizes = sizes if is_free else [(SIDE, SIDE)] * len(sizes)
            has_class_token = encoder.model_type in ("clip_vision_model", "vit")
            extra = has_class_token - (config.vision_feature_select_strategy == "default")
            for place, (height, width) in reversed(list(enumerate(sizes))):
                ids[place:place] = [IMAGE] * (height * width // PATCH**2 + extra)
            sample["pixel_values"] = torch.randn(len(sizes), 3, *map(max, zip(*sizes, strict=True)))
            if len(set(sizes)) > 1:
                sample["image_sizes"] = torch.tensor(sizes)
        labels = [-100] * (len(ids) - answers) + ids[len(ids) - answers :]
        samples.append(sample | {"input_ids": torch.tensor(ids), "labels": torch.tensor(labels)})
    save_samples(folder, samples)
    return samples


def logits_of(model, sample):
    images = {key: sample[key] for key in ("pixel_values", "image_sizes") if key in sample}
    if images and model.config.vision_config.model_type == "pixtral":
        count, _, *size = sample["pixel_values"].shape
        images.setdefault("image_sizes", torch.tensor([size] * count))
    return model(input_ids=sample["input_ids"][None], use_cache=False, **images).logits[0]


def loss_of(model, samples, per_token=True, z_coeff=0.0):
    losses, log_sums = [], []
    for sample in samples:
        logits, labels = logits_of(model, sample)[:-1], sample["labels"][1:]
        each = torch.nn.functional.cross_entropy(logits, labels, reduction="none")[labels >= 0]
        losses.append(each if per_token or len(each) == 0 else each.mean()[None])
        log_sums.append(logits.logsumexp(-1))
    return torch.cat(losses).mean() + z_coeff * torch.cat(log_sums).square().mean()


def train(model, groups, samples, **objective):
    """Three steps of plain SGD."""
    optimizer = torch.optim.SGD(groups, lr=0.1)
    loss_of_batch = partial(loss_of, model, **objective)
    return train_steps(model, optimizer, loss_of_batch, samples, steps=3, batch=3)
