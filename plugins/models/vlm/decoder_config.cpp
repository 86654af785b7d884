#include <cmath>

#include "config.h"
#include "json_files.h"
#include "keys/upstream.h"

namespace vlm {
namespace {

using keys::Json;
using keys::size;
using rt::Option;

const std::string kDecoderTypes = choices_of(families());

const keys::Table<DecoderConfig> kDecoder{{
    {Option::string("model_type",
                    "The decoder's family, which for Qwen-VL includes the encoder. Default: llama")
         .one_of(kDecoderTypes.c_str()),
     &DecoderConfig::model_type},
    {size("vocab_size", "The vocabulary size"), &DecoderConfig::vocab_size},
    {size("hidden_size", "The decoder's hidden size"), &DecoderConfig::hidden_size},
    {size("intermediate_size", "The hidden size of the decoder's MLP"),
     &DecoderConfig::intermediate_size},
    {layer_count("num_hidden_layers", "The number of decoder blocks"),
     &DecoderConfig::num_hidden_layers},
    {size("num_attention_heads", "The number of query heads"), &DecoderConfig::num_attention_heads},
    {size("num_key_value_heads", "The number of key and value heads"),
     &DecoderConfig::num_key_value_heads},
    {size("head_dim", "The size of a head. Default: hidden_size / num_attention_heads"),
     &DecoderConfig::head_dim},
    {size("max_position_embeddings", "The context length that the model is meant for"),
     &DecoderConfig::max_position_embeddings},
    {size("sliding_window", "The attention window in tokens; 0 for full attention").at_least(0),
     &DecoderConfig::sliding_window},
    {layer_count("max_window_layers", "For Qwen: the first block with a sliding window")
         .at_least(0),
     &DecoderConfig::max_window_layers},
    {size("pad_token_id", "The embedding's padding_idx; -1 for none").at_least(-1),
     &DecoderConfig::pad_token_id},
    {Option::real("rms_norm_eps", "The epsilon of the decoder's norms").at_least(0),
     &DecoderConfig::rms_norm_eps},
    {Option::real("initializer_range", "The standard deviation of initial weights").above(0),
     &DecoderConfig::initializer_range},
    {Option::boolean("tie_word_embeddings", "The output head shares the embedding's weights"),
     &DecoderConfig::tie_word_embeddings},
    {Option::boolean("attention_bias",
                     "For llama and qwen3: the attention projections have biases"),
     &DecoderConfig::attention_bias},
    {Option::boolean("mlp_bias", "For llama: the MLP has biases"), &DecoderConfig::mlp_bias},
}};

}  // namespace

std::vector<Option> DecoderConfig::append_to(std::vector<Option> options) {
  options.push_back(
      Option::boolean("depth_init", "Initialize residual projections smaller in deeper layers")
          .defaults_to("true"));
  options.push_back(
      size("mrope_section",
           "For Qwen-VL: how many rotary frequencies follow the time, the row and the column")
          .at_least(0)
          .list());
  return ExpertConfig::append_to(Rotary::table().append_to(kDecoder.append_to(options)));
}

DecoderConfig::DecoderConfig(const rt::Options& options,
                             const std::optional<keys::JsonConfig>& stored)
    : depth_init(options.get<bool>("depth_init")) {
  if (!stored && !options.has("hidden_size"))
    options.refuse("from",
                   "it must name a model with a config.json, such as ORG/NAME, or else set ",
                   "model.hidden_size and the other sizes to train from scratch");
  if (stored) {
    read(choose_family(*stored, options), options);
    // transformers saves a default in Qwen3-VL-MoE's text_config, which it never reads.
    const bool is_tied = stored->get("tie_word_embeddings", tie_word_embeddings);
    if (is_tied || (family().has_experts() && family().make_vision != nullptr))
      tie_word_embeddings = is_tied;
  }
  const Family& before = family();
  kDecoder.read(options, *this);
  if (stored && &before != &family() &&
      (before.make_vision != nullptr || family().make_vision != nullptr))
    options.refuse("model_type", "got ", model_type, ", but the files are of ", before.model_type,
                   "; remove this key");
  if (stored && &before != &family() && (before.has_experts() || family().has_experts()))
    options.refuse("model_type", "got ", model_type, ", but the files are of ", before.model_type,
                   ", and experts cannot be converted; remove this key");
  if (!stored) experts.read(family(), nullptr, options);
  experts.finish(family(), options, num_hidden_layers, intermediate_size);
  check(options);
  rotary.check(options, max_position_embeddings);
  rotary.choose_sections(options, family().mrope, head_dim);
}

// Returns the part of the file that describes the decoder.
keys::JsonConfig DecoderConfig::choose_family(const keys::JsonConfig& stored,
                                              const rt::Options& options) {
  const bool is_part = is_llava(stored);
  const keys::JsonConfig own = is_part ? stored.part("text_config") : stored;
  std::vector<std::string> supported;
  for (const Family& other : families()) {
    if (!is_part || other.make_vision == nullptr) supported.emplace_back(other.model_type);
  }
  if (!is_part) supported.emplace_back("llava");
  try {
    model_type =
        family_of(own, supported, options.find<std::string>("model_type"), is_part ? "llama" : "");
  } catch (const rt::Error& error) {
    if (own.find("model_type") == nullptr) throw;
    throw rt::Error(error.code(), rt::text(error.what(),
                                           "; model.plugin = \"transformers\" trains any text-only "
                                           "language model of transformers"));
  }
  // transformers omits default values from a sub-config, but never from a top-level config.
  if (!is_part && (family().make_vision == nullptr || stored.find("text_config") == nullptr))
    own.require("num_attention_heads", "num_attention_heads");
  return family().make_vision != nullptr ? text_part(stored, model_type) : own;
}

// Uses the defaults of the file's architecture, even if [model] then changes model_type.
void DecoderConfig::read(const keys::JsonConfig& stored, const rt::Options& options) {
  const Family& kind = family();
  Json defaults = kind.defaults;
  for (const auto& [key, value] : stored.values().items()) defaults.erase(key);  // even if null
  kDecoder.read(defaults, *this);
  kDecoder.read(stored, *this, &options);
  stored.expect({{"attention_dropout", 0}, {"is_causal", true}});
  experts.read(kind, &stored, options);
  rotary.theta = kind.defaults.value("rope_theta", rotary.theta);
  rotary.read(stored, options, kind.mrope);

  // transformers ignores the keys that a family does not have.
  attention_bias = attention_bias && kind.takes_attention_bias;
  mlp_bias = mlp_bias && kind.takes_mlp_bias;
  const bool uses_window = stored.get("use_sliding_window", false);
  if (kind.windows != Windows::kFromMaxWindowLayers) max_window_layers = 0;
  if (kind.windows == Windows::kNone || (kind.has_window_switch && !uses_window))
    sliding_window = 0;
  read_layer_types(stored);
  // The last two are left by the trainers of SmolLM and of Vicuna.
  keys::finish_transformers(stored,
                            "system_prompt pretraining_tp is_llama_config max_sequence_length");
  published = stored.for_export();
}

void DecoderConfig::read_layer_types(const keys::JsonConfig& stored) {
  const auto kinds = stored.get<std::vector<std::string>>("layer_types", {});
  if (kinds.empty()) return;
  const int64_t full = std::ranges::count(kinds, "full_attention"),
                sliding = std::ranges::count(kinds, "sliding_attention");
  if (full + sliding != std::ssize(kinds) || !std::ranges::is_sorted(kinds))
    stored.refuse("has layer_types other than full_attention followed by sliding_attention");
  if (family().windows == Windows::kFromMaxWindowLayers) {
    max_window_layers = full;
  } else if ((sliding_window > 0 ? full : sliding) > 0) {
    stored.refuse(rt::text("has layer_types that its sliding_window does not imply, which a ",
                           model_type, " decoder cannot follow"));
  }
}

void DecoderConfig::check(const rt::Options& options) {
  if (num_key_value_heads == 0) num_key_value_heads = num_attention_heads;
  if (head_dim == 0) head_dim = hidden_size / num_attention_heads;
  check_heads(options, "num_key_value_heads", num_attention_heads, num_key_value_heads);
  if (head_dim == 0 || head_dim % 2 != 0)
    options.refuse("head_dim", "got ", head_dim, ", expected an even size for rotary positions");
  if (pad_token_id >= vocab_size)
    options.refuse("pad_token_id", "got ", pad_token_id, ", expected below the vocabulary's ",
                   vocab_size);
  if (options.has("sliding_window") && sliding_window > 0 && max_window_layers >= num_hidden_layers)
    options.refuse("max_window_layers", "at ", max_window_layers,
                   " no block has the sliding_window; lower it");
  // Without these checks, transformers would load the export as a different network.
  const Family& kind = family();
  for (const auto& [key, is_foreign] :
       {std::pair("sliding_window", sliding_window > 0 && kind.windows == Windows::kNone),
        {"max_window_layers",
         max_window_layers > 0 && kind.windows != Windows::kFromMaxWindowLayers},
        {"attention_bias", attention_bias && !kind.takes_attention_bias},
        {"mlp_bias", mlp_bias && !kind.takes_mlp_bias},
        {"head_dim", head_dim * num_attention_heads != hidden_size && !kind.takes_head_dim}}) {
    if (is_foreign)
      options.refuse(key, model_type, " does not have this key; remove it, or choose another ",
                     "model.model_type");
  }
}

// The depth-scaled initialization follows torchtitan.
components::LayerSpec DecoderConfig::layer_spec(int64_t layer) const {
  return {hidden_size,
          num_attention_heads,
          num_key_value_heads,
          head_dim,
          intermediate_size,
          RT_NORM_RMS,
          rms_norm_eps,
          RT_SILU,
          attention_bias || family().has_qkv_bias,
          attention_bias,
          mlp_bias,
          initializer_range,
          initializer_range / (depth_init ? std::sqrt(2 * (layer + 1)) : 1),
          family().has_qk_norm};
}

Json DecoderConfig::to_json() const {
  Json json = published;
  for (const char* replaced : {"layer_types", "system_prompt"}) json.erase(replaced);
  kDecoder.write(*this, json);
  rotary.write(json);
  experts.write(family(), json);
  if (sliding_window == 0) json["sliding_window"] = nullptr;
  if (pad_token_id < 0) json["pad_token_id"] = nullptr;
  if (family().windows != Windows::kNone && family().has_window_switch)
    json["use_sliding_window"] = sliding_window > 0;
  json["architectures"] = {family().architecture};
  return json;
}

}  // namespace vlm
