#include "json_files.h"
#include "keys/upstream.h"
#include "llava/config.h"

namespace vlm {
namespace {

using keys::Json;
using keys::size;
using rt::Option;

// An export's model_type gets this prefix if transformers would load it as a different network.
constexpr std::string_view kCustom = "custom_";

const std::string kEncoderTypes = choices_of(encoder_families());

const keys::Table<EncoderConfig> kVision{
    {
        {Option::string("vision_model_type",
                        "The encoder's architecture. Default: that of the weights, or no encoder")
             .one_of(kEncoderTypes.c_str()),
         &EncoderConfig::model_type},
        {size("vision_hidden_size", "The encoder's hidden size"), &EncoderConfig::hidden_size},
        {size("vision_intermediate_size", "The hidden size of the encoder's MLP"),
         &EncoderConfig::intermediate_size},
        {layer_count("vision_num_hidden_layers", "The number of encoder blocks"),
         &EncoderConfig::num_hidden_layers},
        {size("vision_num_attention_heads", "The encoder's query heads"),
         &EncoderConfig::num_attention_heads},
        {size("vision_num_key_value_heads", "The encoder's key and value heads"),
         &EncoderConfig::num_key_value_heads},
        {size("vision_image_size", "The image's side in pixels; for Pixtral, the maximum")
             .at_most(1 << 13),
         &EncoderConfig::image_size},
        {size("vision_patch_size", "A patch's side in pixels").at_most(1 << 10),
         &EncoderConfig::patch_size},
        {Option::string("vision_hidden_act", "The encoder's activation function")
             .one_of(kActivations),
         &EncoderConfig::hidden_act},
        {Option::string("vision_norm_type", "The encoder's norm: LayerNorm or RMSNorm")
             .one_of("layer|rms"),
         &EncoderConfig::norm_type},
        {Option::real("vision_layer_norm_eps", "The epsilon of the encoder's norms").at_least(0),
         &EncoderConfig::layer_norm_eps},
        {Option::real("vision_rope_theta", "The RoPE base of Pixtral's and Qwen's encoders")
             .above(1),
         &EncoderConfig::rope_theta},
        {Option::boolean("vision_qkv_bias",
                         "The encoder's query, key and value projections have biases"),
         &EncoderConfig::qkv_bias},
        {Option::boolean("vision_proj_bias", "The encoder's other linear layers have biases"),
         &EncoderConfig::proj_bias},
    },
    "vision_"};

}  // namespace

std::vector<Option> EncoderConfig::append_to(std::vector<Option> options) {
  return kVision.append_to(std::move(options));
}

// Returns the encoder's config, with a model_type that transformers knows.
std::optional<keys::JsonConfig> EncoderConfig::choose_family(
    const rt::Options& options, const std::optional<keys::JsonConfig>& file) {
  const auto named = options.find<std::string>("vision_model_type");
  if (!file) {
    model_type = named.value_or(model_type);
    return std::nullopt;
  }
  std::vector<std::string> types, outer_types{"llava"};
  for (const EncoderFamily& other : encoder_families()) {
    types.emplace_back(other.model_type);
    outer_types.emplace_back(other.model_type);
    if (!other.dual_encoder_type.empty()) outer_types.push_back(other.dual_encoder_type);
  }
  const std::string outer = family_of(*file, outer_types, named, "");
  const auto dual = std::ranges::find(encoder_families(), outer, &EncoderFamily::dual_encoder_type);
  const bool is_dual = dual != encoder_families().end(), is_part = outer == "llava" || is_dual;
  if (is_dual) model_type = dual->model_type;
  const Json large{{"hidden_size", 1024},     {"intermediate_size", 4096},
                   {"num_hidden_layers", 24}, {"num_attention_heads", 16},
                   {"patch_size", 14},        {"image_size", 336}};
  const keys::JsonConfig part = outer == "llava" ? file->part("vision_config", large)
                                : is_dual        ? keys::clip_part(*file, "vision_config")
                                                 : *file;
  if (!is_part) part.require("num_attention_heads", "vision_num_attention_heads");
  Json values = part.values();
  if (const auto kind = part.get<std::string>("model_type", ""); kind.starts_with(kCustom))
    values["model_type"] = kind.substr(kCustom.size());
  keys::JsonConfig own = part.with(values);
  model_type = family_of(own, types, named, model_type);
  if (named && *named != model_type)
    options.refuse("vision_model_type", "got ", *named, ", but the encoder's files are of ",
                   model_type, "; remove this key");
  return own;
}

void EncoderConfig::read(const keys::JsonConfig& stored, const rt::Options& options) {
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
  read_axial_rotary(stored, rope_theta);
  stored.get("vision_use_head", true);  // SigLIP's family reads it from `published`
  // These keys concern initialization, or heads that follow the encoder. CLIP has never applied
  // `dropout`.
  keys::finish_transformers(stored,
                            "initializer_range initializer_factor projection_dim vocab_size "
                            "encoder_stride pooler_act pooler_output_size dropout");
  published = stored.for_export();
  for (const char* stale : {"architectures", "id2label", "label2id", "head_dim", "rope_parameters"})
    published.erase(stale);
}

EncoderConfig::EncoderConfig(const rt::Options& options,
                             const std::optional<keys::JsonConfig>& file) {
  const std::optional<keys::JsonConfig> stored = choose_family(options, file);
  kVision.read(family().defaults, *this);
  const EncoderConfig usual = *this;
  if (stored) read(*stored, options);
  kVision.read(options, *this);
  if (num_key_value_heads == 0) num_key_value_heads = num_attention_heads;
  check_heads(options, "vision_num_key_value_heads", num_attention_heads, num_key_value_heads);
  if (const int64_t multiple = num_attention_heads * (takes_any_size() ? 4 : 1);
      hidden_size % multiple != 0)
    options.refuse("vision_hidden_size", "got ", hidden_size, ", expected a multiple of ", multiple,
                   " for these heads");
  if (image_size < patch_size)
    options.refuse("vision_image_size", "got ", image_size, ", expected at least a patch's ",
                   patch_size);
  is_custom = norm_type != usual.norm_type || proj_bias != usual.proj_bias ||
              num_key_value_heads != num_attention_heads ||
              (qkv_bias != usual.qkv_bias && !family().takes_qkv_bias) ||
              (layer_norm_eps != usual.layer_norm_eps && !family().takes_layer_norm_eps);
  if (is_custom)
    rt::log("transformers has no ", model_type,
            " with these norms, biases and heads, so only this program will load the export");
}

components::LayerSpec EncoderConfig::layer_spec() const {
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

Json EncoderConfig::to_json() const {
  Json json = published;
  kVision.write(*this, json);
  if (is_custom) json["model_type"] = rt::text(kCustom, model_type);
  if (!takes_any_size()) json.erase("rope_theta");
  return json;
}

}  // namespace vlm
