#include "metrics.h"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace esm2 {
namespace {

using rt::op;
using rt::Tensor;

constexpr size_t kMaxReportedTargets = 32;

double total_of(std::span<const double> values) {
  return std::accumulate(values.begin(), values.end(), 0.0);
}

// Returns the ranks of a column minus their mean. Equal values share their mean rank.
std::vector<double> centred_ranks(std::span<const double> values, int64_t rows, int64_t column) {
  std::vector<std::pair<double, int64_t>> sorted;
  for (int64_t row = 0; row < rows; ++row)
    sorted.emplace_back(values[row * (values.size() / rows) + column], row);
  std::ranges::sort(sorted);
  std::vector<double> ranks(rows);
  for (int64_t first = 0, end = 0; first < rows; first = end) {
    while (end < rows && sorted[end].first == sorted[first].first) ++end;
    for (int64_t i = first; i < end; ++i)
      ranks[sorted[i].second] = static_cast<double>(first + end - rows) / 2;
  }
  return ranks;
}

// Each row has the predictions of all targets, and then their labels.
double mean_spearman(std::span<const double> values, int64_t rows) {
  if (rows == 0 || !std::isfinite(total_of(values))) return NAN;
  const auto dot = [](const std::vector<double>& a, const std::vector<double>& b) {
    return std::inner_product(a.begin(), a.end(), b.begin(), 0.0);
  };
  const int64_t targets = std::ssize(values) / rows / 2;
  double sum = 0;
  for (int64_t target = 0; target < targets; ++target) {
    const std::vector<double> x = centred_ranks(values, rows, target),
                              y = centred_ranks(values, rows, targets + target);
    sum += dot(x, y) / std::sqrt(dot(x, x) * dot(y, y));
  }
  return sum / static_cast<double>(targets);
}

}  // namespace

ClassMetrics::ClassMetrics(rt::Model& model, int64_t classes)
    : correct_(model.add_sum("correct", classes)),
      predicted_(model.add_sum("predicted", classes)),
      labelled_(model.add_sum("labelled", classes)) {
  const auto accuracy = [*this](const rt::Totals& totals) {
    return total_of(totals[correct_]) / total_of(totals[labelled_]);
  };
  // A class that is neither predicted nor a label does not count.
  const auto macro_f1 = [*this](const rt::Totals& totals) {
    double sum = 0, count = 0;
    for (int64_t i = 0; i < correct_.size; ++i) {
      const double occurrences = totals[predicted_][i] + totals[labelled_][i];
      if (occurrences == 0) continue;
      sum += 2 * totals[correct_][i] / occurrences;
      ++count;
    }
    return sum / count;
  };
  model.add_metric("accuracy", accuracy, RT_METRIC_HIGHER_IS_BETTER);
  model.add_metric("macro_f1", macro_f1, RT_METRIC_HIGHER_IS_BETTER);
}

void ClassMetrics::add(const rt::Pass& pass, const rt::Stream& rows, const Tensor& logits,
                       const Tensor& labels) const {
  const Tensor classes = rt::arange(correct_.size, RT_INT64);
  const auto one_hot = [&](const Tensor& ids) {
    return op<"eq.Tensor">()(op<"unsqueeze">()(ids, 1), classes);
  };
  const Tensor predicted = one_hot(op<"argmax">()(logits, 1)), labelled = one_hot(labels);
  pass.add_to_sum(correct_, rows, rt::sum(predicted * labelled, 0));
  pass.add_to_sum(predicted_, rows, rt::sum(predicted, 0));
  pass.add_to_sum(labelled_, rows, rt::sum(labelled, 0));
}

RankMetrics::RankMetrics(rt::Model& model, const std::vector<std::string>& targets)
    : mean_(model.add_row_metric("spearman", 2 * std::ssize(targets), mean_spearman,
                                 RT_METRIC_HIGHER_IS_BETTER)) {
  if (targets.size() == 1 || targets.size() > kMaxReportedTargets) return;
  for (const std::string& target : targets) {
    by_target_.push_back(model.add_row_metric(("spearman/" + target).c_str(), 2, mean_spearman,
                                              RT_METRIC_HIGHER_IS_BETTER));
  }
}

void RankMetrics::add(const rt::Pass& pass, const rt::Stream& rows, const Tensor& predictions,
                      const Tensor& labels) const {
  if (pass.training()) return;
  pass.add_rows(mean_, rows, rt::cat({predictions, labels}, 1));
  for (int64_t target = 0; target < std::ssize(by_target_); ++target) {
    pass.add_rows(
        by_target_[target], rows,
        rt::cat({rt::narrow(predictions, 1, target, 1), rt::narrow(labels, 1, target, 1)}, 1));
  }
}

}  // namespace esm2
