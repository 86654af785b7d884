// The model's config keys, with transformers' names. A key that a file lacks gets transformers'
// default.
#pragma once

#include "components/layer.h"
#include "rotary.h"

namespace vlm {

using MaybePath = std::optional<std::string>;

struct DecoderConfig {
  static std::vector<rt::Option> append_to(std::vector<rt::Option> options);
  DecoderConfig(const rt::Options& options, const std::optional<keys::JsonConfig>& stored);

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
  keys::Json published = keys::Json::object();  // what an export keeps of the source's config

 private:
  void read(const keys::JsonConfig& stored, const rt::Options& options);
  void read_layer_types(const keys::JsonConfig& stored);
  void check(const rt::Options& options);
};

struct VisionConfig {
  static std::vector<rt::Option> append_to(std::vector<rt::Option> options);
  // `file` is the config of an encoder, or of a full LLaVA or CLIP.
  VisionConfig(const rt::Options& options, const std::optional<keys::JsonConfig>& file);

  bool is_pixtral() const { return model_type == "pixtral"; }
  int64_t class_tokens() const { return is_pixtral() ? 0 : 1; }
  components::LayerSpec layer_spec() const;
  keys::Json to_json() const;

  std::string model_type = "clip_vision_model", hidden_act = "quick_gelu", norm_type = "layer";
  int64_t hidden_size = 768, intermediate_size = 3072, num_hidden_layers = 12,
          num_attention_heads = 12;
  int64_t num_key_value_heads = 0, image_size = 224, patch_size = 32;
  double layer_norm_eps = 1e-5, rope_theta = 10000;
  bool qkv_bias = true, proj_bias = true;
  bool is_custom = false;  // true if transformers cannot represent this encoder
  keys::Json published = keys::Json::object();  // what an export keeps of the source's config

 private:
  std::optional<keys::JsonConfig> choose_family(const rt::Options& options,
                                                const std::optional<keys::JsonConfig>& file);
  void read(const keys::JsonConfig& stored, const rt::Options& options);
};

struct Config {
  static std::vector<rt::Option> options();
  explicit Config(const rt::Options& options);

  // Returns how many patch and class tokens the decoder gets for an image.
  int64_t tokens_of(int64_t height, int64_t width) const;
  std::string to_json() const;

  rt::Options source;
  MaybePath path, encoder_path;
  std::optional<keys::JsonConfig> stored;  // the config in `path`
  bool is_whole = false;  // true if that config describes the encoder and the decoder
  DecoderConfig decoder;
  std::optional<VisionConfig> vision;
  std::string system_prompt;

  // The remaining fields apply only to a model with an encoder.
  std::vector<int64_t> feature_layers;  // 0 is the first block's input
  std::string vision_feature_select_strategy = "default", projector_hidden_act = "gelu",
              mm_projector = "mlp";
  bool multimodal_projector_bias = true;
  int64_t image_token_index = -1;
  int64_t num_tiles = 1;
  bool add_thumbnail = true, add_tile_tag = false, add_image_start_end_tag = false;
  int64_t added_rows = 0;   // embedding rows added for new tokens
  int64_t pooler_size = 0;  // nonzero if the source has a ViT pooler, which the export keeps

 private:
  void read_joint();
  void find_pooler();
};

// The encoder's and the decoder's configs share these helpers.
constexpr const char* kActivations = "gelu|gelu_pytorch_tanh|gelu_new|quick_gelu|silu";
int32_t activation_named(const std::string& name);
rt::Option layer_count(const char* name, const char* help);
void check_heads(const rt::Options& options, const char* key, int64_t heads, int64_t key_heads);

}  // namespace vlm
