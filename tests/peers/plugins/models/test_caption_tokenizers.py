"""T5's and CLIP's added and named tokens, against transformers."""

import json

import flux_reference as reference
import torch
from inputs import random_image, varied_texts

FLUX = ["model.plugin=flux_controlnet", "model.from=pipeline", "model.max_sequence_length=12"]
FLUX += ["data.plugin=image_pairs", "data.path=pairs", "data.resolution=16"]
CAPTIONS = ["a <toy> circle!", "red<toy>", "a <toy> " * 50, *varied_texts(40)]


@torch.no_grad()
def test_added_and_named_tokens_are_obeyed_and_other_settings_refused(runtime):
    pipeline = reference.random_pipeline()
    pipeline.tokenizer.add_special_tokens({"pad_token": "!"})
    pipeline.tokenizer_2.pad_token = "<unk>"
    for tokenizer, encoder in [
        (pipeline.tokenizer, pipeline.text_encoder),
        (pipeline.tokenizer_2, pipeline.text_encoder_2),
    ]:
        tokenizer.add_tokens(["<toy>"])
        encoder.resize_token_embeddings(len(tokenizer), mean_resizing=False)
    pipeline.save_pretrained(runtime.folder / "pipeline")
    (runtime.folder / "pairs").mkdir()
    random_image(0, 16, 16).save(runtime.folder / "pairs/a.png")
    records = [{"image": "a.png", "conditioning_image": "a.png", "text": t} for t in CAPTIONS]
    (runtime.folder / "pairs/train.jsonl").write_text("\n".join(map(json.dumps, records)))

    samples = runtime.prepare(*FLUX)
    text, pooled, _ = pipeline.encode_prompt(CAPTIONS, None, max_sequence_length=12)
    for field, expected in [("prompt_embeds", text), ("pooled_prompt_embeds", pooled)]:
        got = torch.stack([sample[field] for sample in samples])
        torch.testing.assert_close(got, expected, rtol=1e-4, atol=1e-4 * expected.std().item())

    path = runtime.folder / "pipeline/tokenizer_2/tokenizer_config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | {"padding_side": "left"}))
    assert "padding_side" in runtime.refusal("prepare", "exp.toml", "--out=none", *FLUX)
