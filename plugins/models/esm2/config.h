#pragma once

#include <runtime/option.hpp>

#include <map>
#include <string>
#include <vector>

#include "task.h"

namespace esm2 {

// The names are those of transformers' EsmConfig. Keys of [model] override the preset or the
// config.json beside `model.from`.
struct Config {
  static std::vector<rt::Option> options();
  explicit Config(const rt::Options& options);

  int64_t head_size() const { return hidden_size / num_attention_heads; }
  // Returns one token per line, in the order of their ids. It is empty if the ids are not ESM-2's.
  std::string vocabulary() const;
  // Returns the files that transformers needs beside the weights, by name.
  std::map<std::string, std::string> export_files(const Task& task) const;

  int64_t hidden_size = 0;
  int64_t num_hidden_layers = 0;
  int64_t num_attention_heads = 0;
  int64_t intermediate_size = 0;
  int64_t vocab_size = 33;
  int64_t mask_token_id = 32;
  int64_t pad_token_id = 1;
  int64_t max_position_embeddings = 1026;
  double layer_norm_eps = 1e-5;
  double initializer_range = 0.02;
  double hidden_dropout_prob = 0;
  double attention_probs_dropout_prob = 0;
  double rope_theta = 10000;
  bool token_dropout = true;

  // These two describe NVIDIA's files.
  int64_t padded_vocab_size = 0;
  bool qkv_weight_interleaved = true;

  bool replaces_frequencies = false;  // true if model.rope_theta differs from the source's
  // An export keeps these parts of the source.
  std::string stored_vocabulary;
  std::map<std::string, std::string> tokenizer_files;
  keys::Json published = keys::Json::object();
};

}  // namespace esm2
