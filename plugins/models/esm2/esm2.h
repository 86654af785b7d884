// ESM-2 (Lin et al., 2023), a masked protein language model. Parameters have transformers' names.
#pragma once

#include "head.h"

namespace esm2 {

class Predictor;

class Esm2 : public rt::Model {
 public:
  using Predictor = esm2::Predictor;

  static constexpr const char* name = "esm2";
  static constexpr const char* summary =
      "ESM-2, the protein language model, and its heads for classes and numbers";
  static std::vector<rt::Option> options();

  Esm2(const rt::Options& options, rt_blueprint* blueprint);

  rt::Counts count(const rt::SampleView& sample) const;
  void count_work(const rt::SampleView& sample, std::span<rt_unit_work> units) const;
  rt::Tensor import_parameter(const rt::Archive& archive, rt::Parameter parameter) const;
  bool ignores_stored(std::string_view stored_name) const;

  // Returns the rows that leave the last block: those with a label, or in `runtime predict` those
  // that the field `wanted` marks. The others matter there only as keys and values.
  rt::Stream scored_tokens(const rt::Pass& pass) const;
  // Returns the encoder's output on those rows, in the last unit.
  rt::Tensor hidden_states(const rt::Pass& pass) const;

  const Config config;
  const Task objective;

  const Head& head() const { return head_; }

 private:
  struct Block {
    rt::Norm attention_norm;
    rt::Linear query, key, value, output;
    rt::Norm mlp_norm;
    rt::Linear up, down;
  };

  rt::Stream tokens(const rt::Pass& pass) const;
  void embed(const rt::Pass& pass) const;
  rt::Tensor token_dropout_scales(const rt::BatchField& ids) const;
  void run_block(const rt::Pass& pass, const Block& block, bool is_last) const;

  void add_embedding();
  void add_block(int64_t layer);
  void add_head();

  rt::Field input_ids_;
  Head head_;
  std::optional<rt::Field> wanted_;
  rt::Parameter table_, frequencies_;
  rt::Norm final_norm_;
};

}  // namespace esm2
