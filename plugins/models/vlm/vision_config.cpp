#include "config.h"

namespace vlm {
namespace {

using keys::Json;
using keys::size;
using rt::Option;

const keys::Table<VisionConfig> kVision{
    {
        {Option::string("vision_model_type",
                        "The encoder's kind. Default: the files', else there is none")
             .one_of("pixtral|clip_vision_model|vit"),
         &VisionConfig::model_type},
        {size("vision_hidden_size", "The encoder's width"), &VisionConfig::hidden_size},
        {size("vision_intermediate_size", "Its MLP's width"), &VisionConfig::intermediate_size},
        {layer_count("vision_num_hidden_layers", "Its blocks"), &VisionConfig::num_hidden_layers},
        {size("vision_num_attention_heads", "Its query heads"), &VisionConfig::num_attention_heads},
        {size("vision_num_key_value_heads", "Its key and value heads"),
         &VisionConfig::num_key_value_heads},
        {size("vision_image_size", "A picture's side; for Pixtral, the longest").at_most(1 << 13),
         &VisionConfig::image_size},
        {size("vision_patch_size", "A patch's side").at_most(1 << 10), &VisionConfig::patch_size},
        {Option::string("vision_hidden_act", "Its activation").one_of(kActivations),
         &VisionConfig::hidden_act},
        {Option::string("vision_norm_type", "Its norms").one_of("layer|rms"),
         &VisionConfig::norm_type},
        {Option::real("vision_layer_norm_eps", "Of those").at_least(0),
         &VisionConfig::layer_norm_eps},
        {Option::real("vision_rope_theta", "Pixtral's rotary base").above(1),
         &VisionConfig::rope_theta},
        {Option::boolean("vision_qkv_bias", "Biases on its queries, keys and values"),
         &VisionConfig::qkv_bias},
        {Option::boolean("vision_proj_bias", "Biases on its other linear layers"),
         &VisionConfig::proj_bias},
    },
    "vision_"};

}  // namespace

std::vector<Option> VisionConfig::after(std::vector<Option> options) {
  return kVision.after(std::move(options));
}

VisionConfig::VisionConfig(const rt::Options& options, const std::optional<keys::Stored>& stored) {
  model_type = options.find<std::string>("vision_model_type")
                   .value_or(stored ? stored->get("model_type", model_type) : model_type);
  if (model_type != "clip_vision_model") {
    patch_size = 16;
    hidden_act = "gelu";
  }
  if (model_type == "vit") layer_norm_eps = 1e-12;
  if (is_pixtral()) {
    hidden_size = image_size = 1024;
    intermediate_size = 4096;
    num_hidden_layers = 24;
    num_attention_heads = 16;
    norm_type = "rms";
    qkv_bias = proj_bias = false;
  }
  const VisionConfig usual = *this;
  if (stored) {
    kVision.read(*stored, *this, &options);
    stored->expect({{"num_channels", 3},
                    {"attention_dropout", 0},
                    {"attention_probs_dropout_prob", 0},
                    {"hidden_dropout_prob", 0}});
    rope_theta = stored->inner("rope_parameters").get("rope_theta", rope_theta);
  }
  kVision.read(options, *this);
  if (num_key_value_heads == 0) num_key_value_heads = num_attention_heads;
  check_heads(options, "vision_num_key_value_heads", num_attention_heads, num_key_value_heads);
  if (const int64_t multiple = num_attention_heads * (is_pixtral() ? 4 : 1);
      hidden_size % multiple != 0)
    options.refuse("vision_hidden_size", "got ", hidden_size, ", expected a multiple of ", multiple,
                   " for these heads");
  if (image_size < patch_size)
    options.refuse("vision_image_size", "got ", image_size, ", expected at least a patch's ",
                   patch_size);
  if (norm_type != usual.norm_type || proj_bias != usual.proj_bias ||
      num_key_value_heads != num_attention_heads ||
      (qkv_bias != usual.qkv_bias && model_type != "vit") ||
      (is_pixtral() && layer_norm_eps != usual.layer_norm_eps))
    rt::warn("transformers has no ", model_type,
             " with these norms, biases and heads, so only this program will load the export");
}

components::LayerSpec VisionConfig::layer_spec() const {
  constexpr double kDeviation = 0.02;
  return {hidden_size,
          num_attention_heads,
          num_key_value_heads,
          hidden_size / num_attention_heads,
          intermediate_size,
          norm_type == "rms" ? RT_NORM_RMS : RT_NORM_LAYER,
          layer_norm_eps,
          activation_named(hidden_act),
          qkv_bias,
          proj_bias,
          proj_bias,
          kDeviation,
          kDeviation};
}

Json VisionConfig::to_json() const {
  Json json;
  kVision.write(*this, json);
  if (!is_pixtral()) json.erase("rope_theta");
  return json;
}

}  // namespace vlm
