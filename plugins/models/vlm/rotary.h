// The decoder's rotary position embeddings (RoPE), with their scaling methods for longer contexts.
#pragma once

#include <runtime/pass.hpp>

#include "keys/keys.h"
#include "language/model.h"

namespace vlm {

// Multimodal RoPE gives a token three positions: a time, a row and a column. Each turns some of the
// frequencies, which form three consecutive sections, or alternate.
enum class Mrope : uint8_t { kNone, kSections, kInterleaved };

struct Positions {
  std::vector<float> values;  // [tokens, 3]
  std::vector<int64_t> ends;  // by sample: the position of a text token that would follow
};

using language::as_tensor;

struct Rotary {
  static const keys::Table<Rotary>& table();

  // Reads a decoder's config, in the format of transformers 4 or 5.
  void read(const keys::JsonConfig& stored, const rt::Options& overrides, Mrope form);
  void check(const rt::Options& options, int64_t max_positions);
  void choose_sections(const rt::Options& options, Mrope form, int64_t head_size);
  void write(keys::Json& config) const;

  // Writes "cos" and "sin" to the carry, each [n, head_size / 2]. `positions` is [n], or for M-RoPE
  // [n, 3].
  void write_tables(const rt::Pass& pass, int64_t head_size, const rt::Tensor& positions) const;

  std::string type = "default";
  double theta = 10000, factor = 1;
  int64_t original_max_position_embeddings = 0;
  double low_freq_factor = 1, high_freq_factor = 4;            // llama3
  double beta_fast = 32, beta_slow = 1, attention_factor = 0;  // yarn
  double mscale = 0, mscale_all_dim = 0;  // yarn: together they give the attention factor
  bool truncate = true;
  Mrope mrope = Mrope::kNone;
  std::vector<int64_t> mrope_section;

 private:
  // Returns which of M-RoPE's three positions turns a pair.
  int64_t axis_of(int64_t pair) const;
  // Returns the interpolation weight between a pair's original frequency (0) and frequency / factor
  // (1).
  double slowed_share(int64_t pair, double frequency, int64_t head_size) const;
};

}  // namespace vlm
