// The decoder's rotary position embeddings (RoPE), with their scaling methods for longer contexts.
#pragma once

#include <runtime/pass.hpp>

#include "keys/keys.h"

namespace vlm {

struct Rotary {
  static const keys::Table<Rotary>& table();

  // Reads a decoder's config, in the format of transformers 4 or 5.
  void read(const keys::JsonConfig& stored, const rt::Options& overrides);
  void check(const rt::Options& options, int64_t max_positions);
  void write(keys::Json& config) const;

  // Writes "cos" and "sin" to the carry, each [length, head_size / 2].
  void write_tables(const rt::Pass& pass, int64_t head_size, int64_t length) const;

  std::string type = "default";
  double theta = 10000, factor = 1;
  int64_t original_max_position_embeddings = 0;
  double low_freq_factor = 1, high_freq_factor = 4;            // llama3
  double beta_fast = 32, beta_slow = 1, attention_factor = 0;  // yarn
  double mscale = 0, mscale_all_dim = 0;  // yarn: together they give the attention factor
  bool truncate = true;

 private:
  // Returns the interpolation weight between a pair's original frequency (0) and frequency / factor
  // (1).
  double slowed_share(int64_t pair, double frequency, int64_t head_size) const;
};

}  // namespace vlm
