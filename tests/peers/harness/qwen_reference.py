"""transformers' Qwen-VL families at a tiny size, with their processors."""

import torch
import transformers
from comparing import perturbed, save_samples
from conversation_files import trained_tokenizer
from transformers import AutoConfig, AutoModelForImageTextToText

START, END, IMAGE, VIDEO = (
    "<|vision_start|>",
    "<|vision_end|>",
    "<|image_pad|>",
    "<|video_pad|>",
)
PATCH = 2
TEMPLATE = (
    "{% for m in messages %}<|im_start|>{{ m.role + '\n' }}"
    "{% if m.content is string %}{{ m.content }}{% else %}{% for part in m.content %}"
    "{{ part.text if part.type == 'text' else '<|vision_start|><|' + part.type + '_pad|><|vision_end|>' }}"
    "{% endfor %}{% endif %}{{ '<|im_end|>\n' }}{% endfor %}"
    "{{ '<|im_start|>assistant\n' if add_generation_prompt }}"
)
TOWERS = {
    "qwen2_vl": {"embed_dim": 16, "mlp_ratio": 2, "hidden_size": 48},
    "qwen2_5_vl": {
        "hidden_size": 16,
        "intermediate_size": 22,
        "out_hidden_size": 48,
        "window_size": 8,
        "fullatt_block_indexes": [1],
        "tokens_per_second": 3,
    },
    "qwen3_vl": {
        "hidden_size": 16,
        "intermediate_size": 22,
        "out_hidden_size": 48,
        "num_position_embeddings": 25,
        "deepstack_visual_indexes": [2, 0],
    },
}
FAMILIES = list(TOWERS)
TOWERS["qwen3_vl_moe"] = TOWERS["qwen3_vl"]


def random_model(family, ids=(3, 4, 5, 6), vocabulary=50, tied=False, tower=None, **text):
    torch.manual_seed(0)
    rotary = {"rope_type": "default", "rope_theta": 50.0, "mrope_section": [1, 2, 3]}
    if family.startswith("qwen3_vl"):
        rotary |= {"mrope_section": [5, 2, 1], "mrope_interleaved": True}
        text = {"head_dim": 16} | text
    sizes = {
        "vocab_size": vocabulary,
        "hidden_size": 48,
        "intermediate_size": 34,
        "num_hidden_layers": 2,
        "num_attention_heads": 4,
        "num_key_value_heads": 2,
        "rope_parameters": rotary,
        "bos_token_id": None,
        "eos_token_id": None,
    }
    names = ("vision_start", "vision_end", "image", "video")
    config = AutoConfig.for_model(
        family,
        text_config=sizes | text,
        vision_config={"depth": 3, "num_heads": 2, "patch_size": PATCH}
        | TOWERS[family]
        | (tower or {}),
        tie_word_embeddings=tied,
        **{f"{name}_token_id": id for name, id in zip(names, ids, strict=True)},
    )
    return perturbed(AutoModelForImageTextToText.from_config(config))


def write_samples(folder, config):
    """In batches of three, the second has neither an image nor a video."""
    torch.manual_seed(1)
    samples = []
    for grids, length, answers in [
        ([(1, 6, 10)], 9, 3),
        ([(3, 4, 6), (1, 2, 2), (2, 10, 2)], 12, 6),
        ([(1, 12, 2), (1, 8, 8)], 7, 2),
        ([], 5, 1),
        ([], 2, 0),
        ([], 21, 20),
        ([(4, 2, 4)], 8, 4),
    ]:
        ids, sample = [], {}
        for frames, down, across in grids:
            token = config.video_token_id if frames > 1 else config.image_token_id
            runs = frames if config.model_type.startswith("qwen3_vl") else 1
            for _ in range(runs):
                run = [token] * (frames // runs * down * across // 4)
                ids += [9, config.vision_start_token_id, *run, config.vision_end_token_id]
        ids += torch.randint(7, 50, (length,)).tolist()
        for pixels, name, own in [
            ("pixel_values", "image_grid_thw", [grid for grid in grids if grid[0] == 1]),
            ("pixel_values_videos", "video_grid_thw", [grid for grid in grids if grid[0] > 1]),
        ]:
            if own:
                sample[name] = torch.tensor(own)
                sample[pixels] = torch.randn(int(sample[name].prod(1).sum()), 6 * PATCH**2)
        if "video_grid_thw" in sample and config.model_type == "qwen2_5_vl":
            sample["second_per_grid_ts"] = torch.tensor(
                [1.9, 0.25][: len(sample["video_grid_thw"])]
            )
        labels = [-100] * (len(ids) - answers) + ids[len(ids) - answers :]
        samples.append(sample | {"input_ids": torch.tensor(ids), "labels": torch.tensor(labels)})
    save_samples(folder, samples)
    return samples


def logits_of(model, sample):
    ids, config = sample["input_ids"][None], model.config
    kinds = (ids == config.image_token_id) + 2 * (ids == config.video_token_id)
    media = {key: value for key, value in sample.items() if key not in ("input_ids", "labels")}
    # Without images, the model would reuse the offsets of the previous sample's positions.
    positions = {} if media else {"position_ids": torch.arange(ids.numel())[None]}
    return model(input_ids=ids, mm_token_type_ids=kinds, **media, **positions).logits[0]


def save_with_processor(folder, family, videos=None, **model):
    """Returns the model and its processor, whose limits suit images of a few dozen pixels."""
    backend = trained_tokenizer("bytes")
    backend.post_processor = None
    backend.add_special_tokens([START, END, IMAGE, VIDEO, "<|box_start|>", "<|box_end|>"])
    tokenizer = transformers.TokenizersBackend(tokenizer_object=backend, eos_token="<|im_end|>")
    is_third = family == "qwen3_vl"
    sizes = {"patch_size": PATCH, "size": {"shortest_edge": 64, "longest_edge": 400}}
    clips = {"shortest_edge": 200, "longest_edge": 2000} if is_third else sizes["size"]
    kind = {"qwen2_vl": "Qwen2VL", "qwen2_5_vl": "Qwen2_5_VL", "qwen3_vl": "Qwen3VL"}[family]
    processor = getattr(transformers, f"{kind}Processor")(
        transformers.Qwen2VLImageProcessorPil(**sizes, image_mean=[0.1, 0.5, 0.6]),
        tokenizer,
        getattr(transformers, "Qwen3VLVideoProcessor" if is_third else "Qwen2VLVideoProcessor")(
            **sizes | {"size": clips, "do_sample_frames": True, "fps": 4} | (videos or {})
        ),
        chat_template=TEMPLATE,
    )
    ids = tokenizer.convert_tokens_to_ids([START, END, IMAGE, VIDEO])
    network = random_model(family, ids, len(tokenizer), **model)
    for part in (network, processor):
        part.save_pretrained(folder)
    return network, processor
