#pragma once

#include <runtime/option.hpp>

#include <string>
#include <vector>

#include "keys/keys.h"

namespace gpt_c2i {

constexpr const char* kClassTable = "cls_embedding.embedding_table.weight";

// The names are LlamaGen's. Keys of [model] override the preset, which overrides the config.json
// beside `model.from`.
struct Config {
  static std::vector<rt::Option> options();
  explicit Config(const rt::Options& options);

  int64_t head_size() const { return dim / n_head; }
  int64_t feed_forward_size() const;
  int64_t grid_size() const;  // codes per side
  std::string to_json() const;

  int64_t dim = 0;
  int64_t n_layer = 0;
  int64_t n_head = 0;
  int64_t n_kv_head = 0;
  int64_t multiple_of = 256;
  double ffn_dim_multiplier = 1;
  double rope_base = 10000;
  double norm_eps = 1e-5;
  double initializer_range = 0.02;
  double token_dropout_p = 0.1;
  double attn_dropout_p = 0;
  double resid_dropout_p = 0.1;
  double ffn_dropout_p = 0.1;
  double drop_path_rate = 0;
  int64_t num_classes = 1000;
  double class_dropout_prob = 0.1;
  int64_t vocab_size = 16384;
  int64_t cls_token_num = 1;
  int64_t block_size = 0;
  int64_t downsample_size = 0;  // 0 if unknown

  bool has_null_class = false;  // the class table's last row, which guidance needs
  rt::Options source;
  keys::Json published = keys::Json::object();  // what an export keeps of the source's config
};

}  // namespace gpt_c2i
