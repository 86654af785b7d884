// A causal language model. With a vision tower, its features replace the embeddings of the image
// and video tokens.
#pragma once

#include "config.h"
#include "experts/mixture.h"
#include "language/model.h"

namespace vlm {

class Vlm final : public language::Model {
 public:
  static constexpr const char* name = "vlm";
  static constexpr const char* summary =
      "Qwen-VL, LLaVA and Pixtral, or a Llama, Mistral or Qwen language model, dense or with "
      "experts";
  static std::vector<rt::Option> options() { return Config::options(); }

  Vlm(const rt::Options& options, rt_blueprint* blueprint);

  rt::Counts count(const rt::SampleView& sample) const override;
  void count_work(const rt::SampleView& sample, std::span<rt_unit_work> units) const;
  rt::Tensor import_parameter(const rt::Archive& archive, rt::Parameter parameter) const;
  rt::Tensor import_part(const rt::Archive& archive, rt::Parameter stack, int32_t part) const;
  static bool ignores_stored(std::string_view stored_name);

  int64_t context_length() const override { return sizes_.max_position_embeddings; }
  bool caches_keys() const override { return true; }
  std::unique_ptr<language::Generation> generate(const rt::Batch& batch) const override;

 private:
  class CachedGeneration;

  void embed(const rt::Pass& pass) const;
  // Returns the selections of the tokens that features replace, and of the others.
  std::pair<rt::Stream, rt::Stream> slots_and_text(const rt::Pass& pass) const;
  rt::Attention attention_of(const rt::Pass& pass, int64_t layer, bool has_row_tables) const;
  void run_layer(const rt::Pass& pass, int64_t layer) const;
  void score(const rt::Pass& pass) const;
  rt::Tensor logits_of(const rt::Pass& pass, const rt::Tensor& x) const;
  // These serve CachedGeneration. `positions` holds each sample's next position.
  rt::Tensor read_prompts(const rt::Batch& batch, std::vector<int64_t>& positions) const;
  rt::Tensor read_tokens(const rt::Batch& batch, const std::vector<int64_t>& samples,
                         const std::vector<int64_t>& ids, std::vector<int64_t>& positions) const;
  void add_decoder();
  void add_layer(int64_t layer);

  Config config_;
  const DecoderConfig& sizes_ = config_.decoder;
  Vision* const vision_ = config_.vision.get();
  components::Component decoder_;
  rt::Parameter table_;
  std::optional<Mixtures> mixtures_;
  std::vector<components::Layer> layers_;
  rt::Norm last_norm_;
  rt::Linear head_;
  int32_t embedding_unit_ = 0;
};

}  // namespace vlm
