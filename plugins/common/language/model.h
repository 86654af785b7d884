// The base of the causal language models: their fields, their loss, and what `runtime sample` and
// `runtime prepare` need from them.
#pragma once

#include <runtime/model.hpp>

namespace language {

class Sampler;
class Preparer;

template <typename T>
rt::Tensor as_tensor(const std::vector<T>& values) {
  return rt::Tensor::of(values, {std::ssize(values)});
}

// Continues the prompts of one batch, and keeps track of each sample's position.
class Generation {
 public:
  Generation() = default;
  Generation(const Generation&) = delete;
  Generation& operator=(const Generation&) = delete;
  virtual ~Generation() = default;

  // Reads the prompts, and returns fp32 logits of the next tokens as [samples, vocabulary].
  virtual rt::Tensor first() = 0;
  // Appends one id to each of `samples`, which ascend, and returns their rows of logits. A sample
  // that is left out has ended, and never comes back.
  virtual rt::Tensor next(const std::vector<int64_t>& samples, const std::vector<int64_t>& ids) = 0;
};

// The file with a plugin's RT_MODEL_PLUGIN must include sampler.h and preparer.h.
class Model : public rt::Model {
 public:
  static std::vector<rt::Option> options();
  using Sampler = language::Sampler;
  using Preparer = language::Preparer;

  // NOLINTNEXTLINE(bugprone-derived-method-shadowing-base-method): the classes share a name.
  virtual ~Model() = default;

  virtual rt::Counts count(const rt::SampleView& sample) const;

  // Returns the length that the model is meant for.
  virtual int64_t context_length() const = 0;
  // Returns the most tokens that the model can read, as with learned position embeddings.
  virtual std::optional<int64_t> max_length() const { return std::nullopt; }
  // Says whether the batch that `generate` gets has a KV cache.
  virtual bool caches_keys() const = 0;
  // The batch outlives the result.
  virtual std::unique_ptr<Generation> generate(const rt::Batch& batch) const = 0;

  const char* const plugin_name;
  const rt::Blueprint blueprint;

 protected:
  // The rows that affect the loss: those before an answer token, or with a z-loss all that have a
  // next token. The vectors cover the rows of all ranks.
  struct Scored {
    rt::Stream rows;
    std::vector<int64_t> targets;
    std::vector<float> weights;
  };

  // The names that a tied head's weight would have as a parameter, as in rt::ParameterSpec.
  struct TiedHead {
    std::string name, loaded_name;
  };

  Model(const char* plugin, const rt::Options& options, rt_blueprint* handle);

  // ---- Declarations ----

  // Declares input_ids, labels and the loss terms. The sizes are the numbers of rows of the
  // embedding and of the head.
  void add_fields_and_terms(int64_t input_vocab_size, int64_t output_vocab_size);
  // `tied` is set if the head shares the embedding's weight.
  void describe_head(rt::Parameter weight, const std::optional<TiedHead>& tied);
  // Call this after adding all other units. It adds one only for `runtime prepare`.
  void add_preparer_unit();

  // ---- Training ----

  rt::Field ids() const { return ids_; }
  rt::Stream tokens(const rt::Pass& pass) const {
    return pass.stream("tokens", pass[ids_].sizes());
  }
  Scored scored(const rt::Pass& pass) const;
  int64_t count_scored(const rt::SampleView& sample) const;
  // `hidden` is [this rank's scored rows, width], after the final norm.
  void add_loss(const Scored& scored, const rt::Tensor& hidden, const rt::Linear& head,
                double softcap = 0) const;
  // Serves a head that cannot be fused with the loss. `logits` is [this rank's scored rows, the
  // whole vocabulary].
  void add_loss_of_logits(const Scored& scored, const rt::Tensor& logits) const;

 private:
  void add_loss_of_parts(const Scored& scored, const rt::Tensor& log_sum,
                         const rt::Tensor& target_logit) const;

  const bool loss_per_token_;
  const double z_loss_coeff_;
  rt::Field ids_, labels_;
  rt::Term loss_, z_loss_;
};

}  // namespace language
