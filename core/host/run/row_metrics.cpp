#include "run/row_metrics.h"

#include <ATen/ops/cat.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/zeros.h>

#include <algorithm>
#include <compare>

#include "base/escape.h"

namespace runtime {
namespace {

// Returns all ranks' rows in main memory.
at::Tensor gathered_rows(const at::Tensor& own, Communicator& communicator) {
  std::vector<int64_t> counts;
  for (const std::string& count : communicator.share(std::to_string(own.size(0))))
    counts.push_back(std::stoll(count));
  const int64_t most = std::max<int64_t>(1, std::ranges::max(counts));
  const at::Tensor padded = at::zeros({most, own.size(1)}, own.options());
  padded.narrow(0, 0, own.size(0)).copy_(own);
  const at::Tensor all = at::empty({std::ssize(counts) * most, own.size(1)}, own.options());
  communicator.along(kAllAxes).all_gather(all.view(-1), padded.view(-1)).wait();
  const at::Tensor on_cpu = to_main_memory(all);
  Tensors parts;
  for (const int64_t count : counts)
    parts.push_back(on_cpu.narrow(0, std::ssize(parts) * most, count));
  return at::cat(parts);
}

// Sorting hides which rank had a row.
std::vector<double> sorted_rows(const at::Tensor& rows) {
  std::vector<std::span<const double>> order;
  for (int64_t row = 0; row < rows.size(0); ++row)
    order.emplace_back(rows.const_data_ptr<double>() + row * rows.size(1), rows.size(1));
  std::ranges::sort(order, [](const auto& a, const auto& b) {
    return std::lexicographical_compare_three_way(a.begin(), a.end(), b.begin(), b.end(),
                                                  std::strong_order) < 0;
  });
  std::vector<double> values;
  for (const std::span<const double> row : order)
    values.insert(values.end(), row.begin(), row.end());
  return values;
}

}  // namespace

void RowMetrics::add(const MetricRows& rows) {
  for (const auto& [metric, more] : rows)
    std::ranges::copy(more, std::back_inserter(rows_[metric]));
}

NamedValues RowMetrics::compute(Communicator& communicator) const {
  NamedValues values;
  for (const rt_row_metric& metric : model_.blueprint().row_metrics) {
    const auto own = rows_.find(static_cast<int32_t>(values.size()));
    const at::Tensor all = gathered_rows(
        own != rows_.end()
            ? at::cat(own->second)
            : at::empty({0, metric.width}, communicator.device().options(at::kDouble)),
        communicator);
    const std::vector<double> rows = sorted_rows(all);
    double& value = values.emplace_back("model/" + to_utf8(metric.name), 0).second;
    model_.instance().plugin().call("a metric", metric.name, [&] {
      return metric.compute(metric.context, rows.data(), all.size(0), &value);
    });
  }
  return values;
}

}  // namespace runtime
