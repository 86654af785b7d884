// The heads of transformers' EsmForMaskedLM, EsmForSequenceClassification and
// EsmForTokenClassification, with their labels and losses.
#pragma once

#include "config.h"
#include "metrics.h"
#include "task.h"

namespace esm2 {

// These declare layers as transformers initialises them. `split` is the axis of the [out, in]
// weight that strategies may split, if any.
rt::Norm add_norm(rt::Model& model, const Config& config, const std::string& prefix);
rt::Linear add_linear(rt::Model& model, const Config& config, const std::string& prefix,
                      int64_t out, int64_t in, const std::vector<rt_segment>& split = {});

class Head {
 public:
  // Declares the field `labels`, and the loss. `length` is the dimension of a sample's tokens.
  Head(rt::Model& model, const Config& config, const Task& task, rt_dimension length);
  // Returns the parameters that it uses, among them the embedding `table` for masked_lm.
  std::vector<rt::Parameter> add_layers(rt::Model& model, rt::Parameter table);

  const char* name() const { return task_.has_head() ? "classifier" : "lm_head"; }
  int64_t width() const { return task_.has_head() ? std::ssize(task_.labels) : config_.vocab_size; }
  double flops_per_row() const;

  // Returns the number of the sample's rows that reach the head, and of the terms in its loss.
  int64_t scored_rows(const rt::SampleView& sample) const;
  int64_t loss_terms(const rt::SampleView& sample) const;
  // Marks those rows in a micro-batch whose samples have these lengths.
  std::vector<uint8_t> scored(const rt::Pass& pass, const std::vector<int64_t>& lengths) const;

  // `x` is the encoder's normalized output, on the scored rows for the loss.
  void add_loss(const rt::Pass& pass, const rt::Stream& rows, const rt::Tensor& x) const;
  // Returns the logits or the predicted numbers, as [rows, width()] in fp32.
  rt::Tensor outputs(const rt::Stream& rows, const rt::Tensor& x) const;

 private:
  rt::Tensor features(const rt::Stream& rows, const rt::Tensor& x) const;

  const Config& config_;
  const Task& task_;
  rt::Field labels_;
  rt::Term loss_;
  rt::Linear dense_, output_;
  rt::Norm norm_;
  std::optional<ClassMetrics> class_metrics_;
  std::optional<RankMetrics> rank_metrics_;
};

}  // namespace esm2
