// A vision-language model in the style of LLaVA (Liu et al., 2023). Projected encoder features
// replace the image tokens in a Llama, Mistral or Qwen2 decoder.
#pragma once

#include "encoder.h"

namespace vlm {

class Sampler;
class Preparer;

class Vlm : public rt::Model {
 public:
  static constexpr const char* name = "vlm";
  static constexpr const char* summary =
      "A Pixtral, CLIP or ViT encoder on a Llama, Mistral or Qwen2 decoder, or the decoder alone";
  static std::vector<rt::Option> options() { return Config::options(); }
  using Sampler = vlm::Sampler;
  using Preparer = vlm::Preparer;

  Vlm(const rt::Options& options, rt_blueprint* blueprint);

  rt::Counts count(const rt::SampleView& sample) const;
  void count_work(const rt::SampleView& sample, std::span<rt_unit_work> units) const;
  rt::Tensor import_parameter(const rt::Archive& archive, rt::Parameter parameter) const;
  static bool ignores_stored(std::string_view stored_name);

  // Both take a batch of one sample with a KV cache, and return the next token's fp32 logits as [1,
  // vocabulary].
  rt::Tensor read_prompt(const rt::Batch& batch, int64_t further_tokens) const;
  rt::Tensor read_token(const rt::Batch& batch, const rt::Tensor& id) const;

  const rt::Blueprint blueprint;

 private:
  rt::Stream tokens(const rt::Pass& pass) const {
    return pass.stream("tokens", pass[ids_].sizes());
  }
  void embed(const rt::Pass& pass) const;
  void run_layer(const rt::Pass& pass, const rt::Stream& rows, int64_t layer) const;
  struct Scored {
    rt::Stream rows;
    std::vector<int64_t> targets;
    std::vector<float> weights;
  };
  Scored scored(const rt::Pass& pass) const;
  void score(const rt::Pass& pass) const;
  rt::Tensor last_logits(const rt::Batch& batch) const;
  void add_decoder();
  void describe_head();
  void choose_sources();

  Config config_;
  const DecoderConfig& sizes_ = config_.decoder;
  const bool loss_per_token_;
  const double z_loss_coeff_;
  std::optional<Encoder> encoder_;
  components::Component decoder_;
  rt::Field ids_, labels_;
  rt::Term loss_, z_loss_;
  rt::Parameter table_;
  std::vector<components::Layer> layers_;
  rt::Norm last_norm_;
  rt::Linear head_;
  int32_t embedding_unit_ = 0;
};

}  // namespace vlm
