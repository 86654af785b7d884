#include "config.h"
#include "json_files.h"
#include "keys/upstream.h"

namespace vlm {
namespace {

using keys::Json;
using keys::size;
using rt::Option;

// An export's model_type gets this prefix if transformers would load it as a different network.
constexpr std::string_view kCustom = "custom_";

const keys::Table<VisionConfig> kVision{
    {
        {Option::string("vision_model_type",
                        "The encoder's architecture. Default: that of the weights, or no encoder")
             .one_of("pixtral|clip_vision_model|vit"),
         &VisionConfig::model_type},
        {size("vision_hidden_size", "The encoder's hidden size"), &VisionConfig::hidden_size},
        {size("vision_intermediate_size", "The hidden size of the encoder's MLP"),
         &VisionConfig::intermediate_size},
        {layer_count("vision_num_hidden_layers", "The number of encoder blocks"),
         &VisionConfig::num_hidden_layers},
        {size("vision_num_attention_heads", "The encoder's query heads"),
         &VisionConfig::num_attention_heads},
        {size("vision_num_key_value_heads", "The encoder's key and value heads"),
         &VisionConfig::num_key_value_heads},
        {size("vision_image_size", "The image's side in pixels; for Pixtral, the maximum")
             .at_most(1 << 13),
         &VisionConfig::image_size},
        {size("vision_patch_size", "A patch's side in pixels").at_most(1 << 10),
         &VisionConfig::patch_size},
        {Option::string("vision_hidden_act", "The encoder's activation function")
             .one_of(kActivations),
         &VisionConfig::hidden_act},
        {Option::string("vision_norm_type", "The encoder's norm: LayerNorm or RMSNorm")
             .one_of("layer|rms"),
         &VisionConfig::norm_type},
        {Option::real("vision_layer_norm_eps", "The epsilon of the encoder's norms").at_least(0),
         &VisionConfig::layer_norm_eps},
        {Option::real("vision_rope_theta", "Pixtral's RoPE base").above(1),
         &VisionConfig::rope_theta},
        {Option::boolean("vision_qkv_bias",
                         "The encoder's query, key and value projections have biases"),
         &VisionConfig::qkv_bias},
        {Option::boolean("vision_proj_bias", "The encoder's other linear layers have biases"),
         &VisionConfig::proj_bias},
    },
    "vision_"};

}  // namespace

std::vector<Option> VisionConfig::append_to(std::vector<Option> options) {
  return kVision.append_to(std::move(options));
}

// Returns the encoder's config, with a model_type that transformers knows.
std::optional<keys::JsonConfig> VisionConfig::choose_family(
    const rt::Options& options, const std::optional<keys::JsonConfig>& file) {
  const auto named = options.find<std::string>("vision_model_type");
  if (!file) {
    model_type = named.value_or(model_type);
    return std::nullopt;
  }
  const std::string outer =
      family_of(*file, {"clip", "clip_vision_model", "pixtral", "vit", "llava"}, named, "");
  const bool is_part = outer == "llava" || outer == "clip";
  const Json large{{"hidden_size", 1024},     {"intermediate_size", 4096},
                   {"num_hidden_layers", 24}, {"num_attention_heads", 16},
                   {"patch_size", 14},        {"image_size", 336}};
  const keys::JsonConfig part = outer == "llava"  ? file->part("vision_config", large)
                                : outer == "clip" ? keys::clip_part(*file, "vision_config")
                                                  : *file;
  if (!is_part) part.require("num_attention_heads", "vision_num_attention_heads");
  Json values = part.values();
  if (const auto kind = part.get<std::string>("model_type", ""); kind.starts_with(kCustom))
    values["model_type"] = kind.substr(kCustom.size());
  keys::JsonConfig own = part.with(values);
  model_type = family_of(own, {"clip_vision_model", "pixtral", "vit"}, named, model_type);
  if (named && *named != model_type)
    options.refuse("vision_model_type", "got ", *named, ", but the encoder's files are of ",
                   model_type, "; remove this key");
  return own;
}

void VisionConfig::read(const keys::JsonConfig& stored, const rt::Options& options) {
  kVision.read(stored, *this, &options);
  stored.expect({{"num_channels", 3},
                 {"attention_dropout", 0},
                 {"attention_probs_dropout_prob", 0},
                 {"hidden_dropout_prob", 0}});
  if (options.has("vision_hidden_size") || options.has("vision_num_attention_heads")) {
    stored.ignore("head_dim");
  } else {
    stored.expect({{"head_dim", hidden_size / num_attention_heads}});
  }
  const keys::JsonConfig rotary = stored.part("rope_parameters");
  rotary.expect({{"rope_type", {"default", "axial"}}});
  if (const Json* theta = rotary.find(Option::real("rope_theta", "").above(1))) rope_theta = *theta;
  rotary.refuse_unknown();
  // These keys concern initialization, or heads that follow the encoder. CLIP has never applied
  // `dropout`.
  keys::finish_transformers(stored,
                            "initializer_range initializer_factor projection_dim vocab_size "
                            "encoder_stride pooler_act pooler_output_size dropout");
  published = stored.for_export();
  for (const char* stale : {"architectures", "id2label", "label2id", "head_dim", "rope_parameters"})
    published.erase(stale);
}

VisionConfig::VisionConfig(const rt::Options& options,
                           const std::optional<keys::JsonConfig>& file) {
  const std::optional<keys::JsonConfig> stored = choose_family(options, file);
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
  if (stored) read(*stored, options);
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
  is_custom = norm_type != usual.norm_type || proj_bias != usual.proj_bias ||
              num_key_value_heads != num_attention_heads ||
              (qkv_bias != usual.qkv_bias && model_type != "vit") ||
              (is_pixtral() && layer_norm_eps != usual.layer_norm_eps);
  if (is_custom)
    rt::log("transformers has no ", model_type,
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
  Json json = published;
  kVision.write(*this, json);
  if (is_custom) json["model_type"] = rt::text(kCustom, model_type);
  if (!is_pixtral()) json.erase("rope_theta");
  return json;
}

}  // namespace vlm
