#include "params_file.h"

namespace vlm {
namespace {

using keys::Json;

int64_t size_in(const keys::JsonConfig& params, const char* name, int64_t absent) {
  const Json* value = params.find(keys::size(name, ""));
  return value != nullptr ? value->get<int64_t>() : absent;
}

// Meta's files give a rule for the MLP's width: 8/3 of the model's, scaled and then rounded up.
int64_t metas_inner_size(const keys::JsonConfig& params) {
  const Json* scale = params.find(rt::Option::real("ffn_dim_multiplier", "").above(0).at_most(64));
  const int64_t usual = 8 * size_in(params, "dim", 0) / 3,
                multiple = size_in(params, "multiple_of", 256);
  const auto scaled = static_cast<int64_t>(static_cast<double>(usual) *
                                           (scale != nullptr ? scale->get<double>() : 1));
  return (scaled + multiple - 1) / multiple * multiple;
}

Json scaled_rotary(const keys::JsonConfig& params, const rt::Options& options) {
  const int64_t width = size_in(params, "dim", 0);
  const bool is_small_llama = width == 2048 || width == 3072;
  if (is_small_llama && params.find("rope_scaling_factor") == nullptr &&
      !options.has("rope_factor"))
    params.refuse(
        "has use_scaled_rope but no factor, which for Llama 3.2 1B and 3B is 8 in Meta's code and "
        "32 in transformers' configs; choose one in model.rope_factor");
  return {{"rope_type", "llama3"},
          {"factor", params.get("rope_scaling_factor", 8.0)},
          {"low_freq_factor", 1.0},
          {"high_freq_factor", params.get("rope_high_freq_factor", 4.0)},
          {"original_max_position_embeddings", 8192}};
}

Json decoder_of(const keys::JsonConfig& params, const rt::Options& options) {
  params.family("model_type", {"transformer"}, "transformer");
  if (params.find("moe") != nullptr || params.find("moe_args") != nullptr)
    params.refuse("has moe, but only dense Llama and Mistral decoders are supported");
  // The default base has changed between releases of both companies' code.
  params.require("rope_theta", "rope_theta");
  params.require("n_heads", "num_attention_heads");
  const bool is_scaled = params.get("use_scaled_rope", false);
  const bool has_rule =
      params.find("multiple_of") != nullptr || params.find("ffn_dim_multiplier") != nullptr;
  Json decoder{{"model_type", is_scaled || has_rule ? "llama" : "mistral"},
               {"num_key_value_heads", nullptr},
               {"rms_norm_eps", 1e-5},
               {"sliding_window", nullptr}};
  if (has_rule) decoder["intermediate_size"] = metas_inner_size(params);
  if (is_scaled) {
    decoder["rope_scaling"] = scaled_rotary(params, options);
    decoder["max_position_embeddings"] = 131072;
  }
  for (const auto& [theirs, ours] : {std::pair("dim", "hidden_size"),
                                     {"n_layers", "num_hidden_layers"},
                                     {"hidden_dim", "intermediate_size"},
                                     {"n_heads", "num_attention_heads"},
                                     {"n_kv_heads", "num_key_value_heads"},
                                     {"norm_eps", "rms_norm_eps"},
                                     {"head_dim", "head_dim"},
                                     {"rope_theta", "rope_theta"},
                                     {"vocab_size", "vocab_size"},
                                     {"sliding_window", "sliding_window"},
                                     {"tied_embeddings", "tie_word_embeddings"},
                                     {"max_position_embeddings", "max_position_embeddings"}}) {
    if (const Json* value = params.find(theirs)) decoder[ours] = *value;
  }
  // Llama 2's file leaves the vocabulary size to its tokenizer.
  if (decoder.value("vocab_size", Json()) == -1) {
    if (!options.has("vocab_size"))
      params.refuse("has vocab_size = -1; set model.vocab_size, which is 32000 for Llama 2");
    decoder.erase("vocab_size");
  }
  if (!decoder["sliding_window"].is_null()) decoder["model_type"] = "mistral";
  return decoder;
}

// The encoder's sizes already have transformers' names, so VisionConfig checks the remaining keys.
Json llava_of(const keys::JsonConfig& encoder, const Json& decoder) {
  encoder.expect({{"spatial_merge_size", 1},
                  {"add_pre_mm_projector_layer_norm", false},
                  {"mm_projector_id", ""},
                  {"max_image_size", encoder.get<int64_t>("image_size", 1024)}});
  Json vision = encoder.values();
  for (const char* key : {"spatial_merge_size", "add_pre_mm_projector_layer_norm",
                          "mm_projector_id", "max_image_size", "adapter_bias", "image_token_id",
                          "image_break_token_id", "image_end_token_id"})
    vision.erase(key);
  vision.emplace("model_type", "pixtral");
  vision.emplace("hidden_act", "silu");
  return {{"model_type", "llava"},
          {"text_config", decoder},
          {"vision_config", vision},
          {"image_token_index", encoder.get<int64_t>("image_token_id", 10)},
          {"multimodal_projector_bias", encoder.get("adapter_bias", true)},
          {"vision_feature_layer", -1},
          {"vision_feature_select_strategy", "full"}};
}

}  // namespace

keys::JsonConfig from_params(const keys::JsonConfig& params, const rt::Options& options) {
  Json config = decoder_of(params, options);
  if (params.find("vision_encoder") != nullptr)
    config = llava_of(params.part("vision_encoder"), config);
  params.refuse_unknown("max_batch_size max_seq_len");  // these only size a KV cache
  return params.with(config);
}

}  // namespace vlm
