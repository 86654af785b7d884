// CLIP's image encoder (Radford et al., 2021): a ViT with a norm before its blocks.
#include "families/family.h"

namespace vlm {

EncoderFamily clip() {
  return {.model_type = "clip_vision_model",
          .dual_encoder_type = "clip",
          .image_processor = "CLIPImageProcessor",
          .names = {.patch = "vision_model.embeddings.patch_embedding",
                    .class_token = "vision_model.embeddings.class_embedding",
                    .positions = "vision_model.embeddings.position_embedding.weight",
                    .first_norm = "vision_model.pre_layrnorm",
                    .blocks = "vision_model.encoder.layers.",
                    .last_norm = "vision_model.post_layernorm",
                    .layer = components::kClipNames}};
}

}  // namespace vlm
