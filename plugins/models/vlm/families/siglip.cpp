// SigLIP's image encoder (Zhai et al., 2023) is CLIP's without the class token and the first norm.
// It ends with attention pooling.
#include "llava/config.h"

namespace vlm {
namespace {

void add_attention_pool(components::Component& tower, const EncoderConfig& encoder,
                        const keys::Shapes& /*stored*/) {
  if (!encoder.published.value("vision_use_head", true)) return;
  const int64_t width = encoder.hidden_size;
  const rt::Init normal = rt::Init::normal(*encoder.layer_spec().stddev);
  const std::string head = "vision_model.head.";
  tower.add(head + "probe", {1, 1, width}, normal);
  tower.add(head + "attention.in_proj_weight", {3 * width, width}, normal);
  tower.add(head + "attention.in_proj_bias", {3 * width}, rt::Init::constant(0));
  tower.linear(head + "attention.out_proj", width, width);
  tower.norm(head + "layernorm", RT_NORM_LAYER, width, encoder.layer_norm_eps);
  tower.linear(head + "mlp.fc1", width, encoder.intermediate_size);
  tower.linear(head + "mlp.fc2", encoder.intermediate_size, width);
}

}  // namespace

EncoderFamily siglip() {
  EncoderFamily family = clip();
  family.model_type = "siglip_vision_model";
  family.dual_encoder_type = "siglip";
  family.image_processor = "SiglipImageProcessor";
  family.names.class_token = family.names.first_norm = nullptr;
  family.defaults = {
      {"patch_size", 16}, {"hidden_act", "gelu_pytorch_tanh"}, {"layer_norm_eps", 1e-6}};
  family.has_patch_bias = true;
  family.add_head = add_attention_pool;
  return family;
}

}  // namespace vlm
