// The config keys of LLaVA and of its image encoder.
#pragma once

#include "../config.h"

namespace vlm {

struct EncoderConfig {
  static std::vector<rt::Option> append_to(std::vector<rt::Option> options);
  // `file` is the config of an encoder, or of a whole model that has one.
  EncoderConfig(const rt::Options& options, const std::optional<keys::JsonConfig>& file);

  const EncoderFamily& family() const { return *family_named(encoder_families(), model_type); }
  bool takes_any_size() const { return family().angles != nullptr; }
  int64_t class_tokens() const { return family().names.class_token != nullptr ? 1 : 0; }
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

struct LlavaConfig {
  static std::vector<rt::Option> options();
  explicit LlavaConfig(const Config& model);

  // Returns how many of an image's first rows the projector leaves out.
  int64_t dropped_rows() const { return vision_feature_select_strategy == "full" ? 0 : 1; }
  // Returns how many patch and class tokens the decoder gets for an image.
  int64_t tokens_of(int64_t height, int64_t width) const;
  keys::Json to_json() const;

  const Config& model;
  const char* encoder_key;  // the option that gives `encoder_path`
  MaybePath encoder_path;
  EncoderConfig encoder;
  std::vector<int64_t> feature_layers;  // 0 is the first block's input
  std::string vision_feature_select_strategy = "default", projector_hidden_act = "gelu",
              mm_projector = "mlp";
  bool multimodal_projector_bias = true;
  int64_t image_token_index = -1;
  int64_t num_tiles = 1;
  bool add_thumbnail = true, add_tile_tag = false, add_image_start_end_tag = false;

 private:
  void read(const keys::JsonConfig& stored);
};

}  // namespace vlm
