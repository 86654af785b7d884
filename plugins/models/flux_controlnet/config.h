// Reads the model's config keys, and the published files that they name.
#pragma once

#include <map>

#include "keys/keys.h"

namespace flux {

using MaybePath = std::optional<std::string>;

// The sizes of a transformer or a ControlNet, with diffusers' names. The defaults are FLUX.1's.
struct Dimensions {
  int64_t width() const { return num_attention_heads * attention_head_dim; }
  keys::Json to_json() const;

  int64_t num_layers = 19, num_single_layers = 38;
  int64_t num_attention_heads = 24, attention_head_dim = 128;
  int64_t in_channels = 64, joint_attention_dim = 4096, pooled_projection_dim = 768;
  bool guidance_embeds = false;
  std::vector<int64_t> axes_dims_rope{16, 56, 56};
};

// The noise schedule's shift, with the names of diffusers' scheduler. The defaults are
// FLUX.1-dev's.
struct Scheduler {
  // Returns the shift that sampling uses for an image with this number of tokens.
  double sampling_shift(int64_t tokens) const;
  double training_shift() const { return use_dynamic_shifting ? 1 : shift; }

  bool use_dynamic_shifting = true;
  double shift = 1, base_shift = 0.5, max_shift = 1.15;
  int64_t base_image_seq_len = 256, max_image_seq_len = 4096;
  // This is false for a base model that was loaded without a scheduler. Training is unaffected,
  // since neither dev nor schnell shifts its noise levels in training.
  bool is_known = true;
};

struct Config {
  static constexpr const char* kBaseClass = "FluxTransformer2DModel";
  static constexpr const char* kControlNetClass = "FluxControlNetModel";

  static std::vector<rt::Option> options();
  // `task` is the value of rt::Model::task().
  Config(const rt::Options& options, const std::string& task);

  // Returns the config.json beside the weights, unless they are a single file that it does not
  // describe.
  std::optional<keys::JsonConfig> stored(const char* key, const std::string& weights,
                                         const char* class_name) const;
  // Returns the contents of each file, by name.
  std::map<std::string, std::string> export_files() const;

  rt::Options source;
  Dimensions base;
  std::optional<Dimensions> controlnet;  // empty if the base model is trained
  Scheduler scheduler;
  MaybePath base_path, controlnet_path, vae_path, t5_path, clip_path;
  std::string t5_tokenizer, clip_tokenizer;
  bool fixed_prompt, sample_latents;
  int64_t max_sequence_length;
  std::string weighting_scheme;
  double logit_mean, logit_std, mode_scale, guidance_scale;

 private:
  void find_files(bool with_encoders);
  void read_base();
  void read_controlnet();
  void read_scheduler();

  keys::Json published_ = keys::Json::object();  // the trained network's original config
};

}  // namespace flux
