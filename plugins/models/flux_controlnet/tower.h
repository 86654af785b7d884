// The stack of blocks that the Flux transformer and its ControlNet share, with diffusers' names.
// Activations are [rows, width] over all text and image tokens.
#pragma once

#include "components/component.h"
#include "config.h"
#include "tokens.h"

namespace flux {

struct Mlp {
  rt::Linear in, out;
};

struct Projections {
  rt::Linear query, key, value;
  rt::Norm query_norm, key_norm;
};

// Text and image tokens have separate weights, and attend to each other.
struct DoubleBlock {
  struct Half {
    rt::Linear modulation;
    Projections projections;
    rt::Linear output;
    Mlp mlp;
  };
  Half text, image;
};

// Attention and MLP run in parallel, with the same weights for all tokens.
struct SingleBlock {
  rt::Linear modulation;
  Projections projections;
  rt::Linear mlp_in, output;
};

// Its units read these keys from the carry:
//   "noisy", "text", "pooled"  as described at Inputs
//   "sigma", "guidance"        fp32 [samples, 1]
//   "cos", "sin"               the rotary tables, by whole row
class Tower {
 public:
  // Parameters that `original` also has are initialized as copies of those.
  Tower(rt::Model& model, const char* name, const Dimensions& dimensions, uint32_t flags,
        const Tower* original = nullptr);

  // Blocks are numbered with the double blocks first, then the single ones.
  int64_t block_count() const { return dimensions.num_layers + dimensions.num_single_layers; }
  // These declare the parameters, carry keys and FLOPs of the functions below.
  rt::UnitSpec embedding_unit() const;
  rt::UnitSpec block_unit(int64_t block) const;

  // Writes `vector_key` and returns the first activations. `added` is added to the image rows.
  rt::Tensor embed(const rt::Pass& pass, const Tokens& tokens, const rt::Tensor& added = {}) const;
  rt::Tensor run_block(const rt::Pass& pass, const Tokens& tokens, int64_t block) const;
  // Projects the conditioning vector, and splits the result into [samples, width] pieces.
  std::vector<rt::Tensor> modulation(const rt::Pass& pass, const rt::Linear& linear,
                                     int32_t pieces) const;

  static void write_rotary_tables(const rt::Pass& pass, const Tokens& tokens,
                                  const Dimensions& dimensions);

  const Dimensions dimensions;
  components::Component part;
  const std::string x_key, vector_key;  // carry keys

 private:
  Mlp add_mlp(const std::string& in, const std::string& out, int64_t width,
              const components::Features& inner);
  Projections add_projections(const std::string& attention, bool is_text);
  DoubleBlock::Half add_half(const std::string& block, bool is_text);
  std::string block_name(int64_t block) const;

  rt::Tensor attend(const rt::Pass& pass, const Tokens& tokens,
                    const std::array<rt::Tensor, 3>& projected) const;
  rt::Tensor run(const rt::Pass& pass, const Tokens& tokens, const DoubleBlock& block) const;
  rt::Tensor run(const rt::Pass& pass, const Tokens& tokens, const SingleBlock& block) const;

  rt::Linear image_in_, text_in_;
  Mlp time_in_, guidance_in_, pooled_in_;
  std::vector<DoubleBlock> doubles_;
  std::vector<SingleBlock> singles_;
  std::vector<std::vector<rt::Parameter>> parameters_;  // the embedding's, then each block's
};

// Flux's layer norm has no learned parameters.
inline constexpr rt::Norm kPlainNorm{.eps = 1e-6};

}  // namespace flux
