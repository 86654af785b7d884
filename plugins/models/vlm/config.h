// The model's config keys, with transformers' names. A key that a file lacks gets transformers'
// default.
#pragma once

#include "experts/expert_config.h"
#include "families/family.h"
#include "vision.h"

namespace vlm {

using MaybePath = std::optional<std::string>;

struct DecoderConfig {
  static std::vector<rt::Option> append_to(std::vector<rt::Option> options);
  DecoderConfig(const rt::Options& options, const std::optional<keys::JsonConfig>& stored);

  const Family& family() const { return *family_named(families(), model_type); }
  components::LayerSpec layer_spec(int64_t layer) const;
  int64_t window_of(int64_t layer) const { return layer >= max_window_layers ? sliding_window : 0; }
  keys::Json to_json() const;

  std::string model_type = "llama";
  int64_t vocab_size = 32000, hidden_size = 4096, intermediate_size = 11008, num_hidden_layers = 32;
  int64_t num_attention_heads = 32, num_key_value_heads = 0, head_dim = 0,
          max_position_embeddings = 2048;
  int64_t sliding_window = 0, max_window_layers = 0, pad_token_id = -1;
  double rms_norm_eps = 1e-6, initializer_range = 0.02;
  bool tie_word_embeddings = false, attention_bias = false, mlp_bias = false, depth_init;
  Rotary rotary;
  ExpertConfig experts;
  keys::Json published = keys::Json::object();  // what an export keeps of the source's config

 private:
  keys::JsonConfig choose_family(const keys::JsonConfig& stored, const rt::Options& options);
  void read(const keys::JsonConfig& stored, const rt::Options& options);
  void read_layer_types(const keys::JsonConfig& stored);
  void check(const rt::Options& options);
};

struct Config {
  static std::vector<rt::Option> options();
  explicit Config(const rt::Options& options);
  Config(const Config&) = delete;  // `vision` refers to it
  Config& operator=(const Config&) = delete;

  std::string to_json() const;

  rt::Options source;
  MaybePath path;
  std::optional<keys::JsonConfig> stored;  // the config in `path`
  DecoderConfig decoder;
  bool is_whole = false;  // true if that config describes the encoder and the decoder
  std::string system_prompt;
  std::unique_ptr<Vision> vision;  // null for a language model
  int64_t added_rows = 0;          // embedding rows added for new tokens
};

// The encoders' and the decoder's configs share these helpers.
constexpr const char* kActivations = "gelu|gelu_pytorch_tanh|gelu_new|quick_gelu|silu";
int32_t activation_named(const std::string& name);
rt::Option layer_count(const char* name, const char* help);
void check_heads(const rt::Options& options, const char* key, int64_t heads, int64_t key_heads);
// Reads the rope_parameters of a vision_config.
void read_axial_rotary(const keys::JsonConfig& stored, double& rope_theta);

}  // namespace vlm
