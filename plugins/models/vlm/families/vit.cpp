// The original Vision Transformer (Dosovitskiy et al., 2020).
#include "llava/config.h"

namespace vlm {
namespace {

// The config does not say whether there is a pooler. A classifier's files have none.
void add_pooler(components::Component& tower, const EncoderConfig& encoder,
                const keys::Shapes& stored) {
  const auto pooler = std::ranges::find_if(stored, [](const auto& entry) {
    return entry.first.ends_with("pooler.dense.weight") && entry.second.size() == 2;
  });
  if (pooler != stored.end()) tower.linear("pooler.dense", encoder.hidden_size, pooler->second[0]);
}

}  // namespace

EncoderFamily vit() {
  return {.model_type = "vit",
          .image_processor = "ViTImageProcessor",
          .names = {.patch = "embeddings.patch_embeddings.projection",
                    .class_token = "embeddings.cls_token",
                    .positions = "embeddings.position_embeddings",
                    .first_norm = nullptr,
                    .blocks = "encoder.layer.",
                    .last_norm = "layernorm",
                    .layer = {"layernorm_before", "attention.attention.query",
                              "attention.attention.key", "attention.attention.value",
                              "attention.output.dense", "layernorm_after", nullptr,
                              "intermediate.dense", "output.dense"}},
          .defaults = {{"patch_size", 16}, {"hidden_act", "gelu"}, {"layer_norm_eps", 1e-12}},
          .has_patch_bias = true,
          .has_batch_axis = true,
          .takes_qkv_bias = true,
          .add_head = add_pooler};
}

}  // namespace vlm
