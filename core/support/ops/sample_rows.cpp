#include "ops/sample_rows.h"

#include <algorithm>

namespace runtime {

cuda::SampleTable SampleRows::table(int64_t samples) const {
  int64_t longest = 0;
  for (const RowRange& range : ranges()) longest = std::max(longest, range.count);
  if (!state_->table.defined() || state_->table.numel() != 2 * samples) {
    std::vector<int64_t> numbers(2 * samples);
    for (const auto& [sample, first, count] : ranges()) {
      numbers.at(2 * sample) = first;
      numbers.at(2 * sample + 1) = count;
    }
    state_->table = to_device(host_tensor(numbers));
  }
  return {state_->table.const_data_ptr<int64_t>(), samples, longest};
}

at::Tensor SampleRows::spread(const at::Tensor& per_sample) const {
  if (!state_->samples.defined()) {
    std::vector<int64_t> samples;
    for (const RowRange& range : ranges()) samples.insert(samples.end(), range.count, range.sample);
    state_->samples = to_device(host_tensor(samples));
  }
  return per_sample.index_select(0, state_->samples);
}

}  // namespace runtime
