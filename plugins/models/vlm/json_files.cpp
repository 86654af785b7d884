#include "json_files.h"

namespace vlm {
namespace {

using keys::Json;

// Mistral's params.json, as transformers' config.json.
keys::Stored from_mistral(const keys::Stored& params) {
  Json decoder{{"model_type", "mistral"}, {"sliding_window", nullptr}};
  for (const auto& [theirs, ours] : {std::pair("dim", "hidden_size"),
                                     {"n_layers", "num_hidden_layers"},
                                     {"hidden_dim", "intermediate_size"},
                                     {"n_heads", "num_attention_heads"},
                                     {"n_kv_heads", "num_key_value_heads"},
                                     {"norm_eps", "rms_norm_eps"},
                                     {"head_dim", "head_dim"},
                                     {"rope_theta", "rope_theta"},
                                     {"vocab_size", "vocab_size"},
                                     {"sliding_window", "sliding_window"}}) {
    if (const Json* value = params.find(theirs)) decoder[ours] = *value;
  }
  const Json* encoder = params.find("vision_encoder");
  if (encoder == nullptr || !encoder->is_object()) return params.with(decoder);
  Json vision = *encoder;
  vision.update({{"model_type", "pixtral"}, {"hidden_act", "silu"}});
  return params.with(
      {{"model_type", "llava"},
       {"text_config", decoder},
       {"vision_config", vision},
       {"image_token_index", params.inner("vision_encoder").get<int64_t>("image_token_id", 10)},
       {"vision_feature_layer", -1},
       {"vision_feature_select_strategy", "full"}});
}

}  // namespace

std::optional<keys::Stored> config_in(const rt::Options& options, const char* key,
                                      const std::optional<std::string>& weights) {
  if (!weights) return std::nullopt;
  if (!std::filesystem::exists(*weights)) options.refuse(key, *weights, " does not exist");
  const std::filesystem::path folder = keys::folder_of(*weights);
  if (!exists(folder / "config.json") && exists(folder / "params.json"))
    return from_mistral({options, key, folder / "params.json"});
  keys::Stored stored(options, key, folder / "config.json");
  if (stored.find("quantization_config") != nullptr)
    stored.refuse("is of a quantised model; name one in bf16, fp16 or fp32");
  return stored;
}

bool is_llava(const std::optional<keys::Stored>& stored) {
  return stored && stored->get<std::string>("model_type", "") == "llava";
}

keys::Stored part_of(const keys::Stored& whole, const char* name, const Json& absent) {
  const Json values = whole.get(name, absent);
  if (!values.is_object()) whole.refuse(rt::text("has a ", name, " that is no JSON object"));
  return whole.with(values);
}

std::optional<keys::Stored> if_there(const rt::Options& options, const char* key,
                                     const std::filesystem::path& path) {
  return exists(path) ? std::optional(keys::Stored(options, key, path)) : std::nullopt;
}

std::string pretty(const Json& json) {
  return json.dump(2) + '\n';
}

}  // namespace vlm
