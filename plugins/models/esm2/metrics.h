// The metrics of the heads, as scikit-learn and SciPy define them.
#pragma once

#include <runtime/model.hpp>

namespace esm2 {

// Reports the accuracy and the macro F1 score.
class ClassMetrics {
 public:
  ClassMetrics(rt::Model& model, int64_t classes);

  // `logits` is [rows, classes], and `labels` is [rows].
  void add(const rt::Pass& pass, const rt::Stream& rows, const rt::Tensor& logits,
           const rt::Tensor& labels) const;

 private:
  rt::Sum correct_, predicted_, labelled_;  // by class
};

// Reports Spearman's correlation, as a mean over the targets and for each of several.
class RankMetrics {
 public:
  RankMetrics(rt::Model& model, const std::vector<std::string>& targets);

  // Both are [rows, targets].
  void add(const rt::Pass& pass, const rt::Stream& rows, const rt::Tensor& predictions,
           const rt::Tensor& labels) const;

 private:
  rt::RowMetric mean_;
  std::vector<rt::RowMetric> by_target_;
};

}  // namespace esm2
