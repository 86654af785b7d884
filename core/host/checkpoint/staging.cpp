#include "checkpoint/staging.h"

#include <spdlog/spdlog.h>

#include "base/text.h"
#include "device/cuda.h"
#include "device/storage.h"

namespace runtime {
namespace {

constexpr int64_t kAlignment = 64;

int64_t room_for(const at::Tensor& tensor) {
  return (static_cast<int64_t>(tensor.nbytes()) + kAlignment - 1) / kAlignment * kAlignment;
}

// Returns the count and the total bytes of the last tensors that fit.
std::pair<size_t, int64_t> last_that_fit(const Tensors& tensors, int64_t limit) {
  size_t count = 0;
  int64_t bytes = 0;
  for (auto tensor = tensors.rbegin();
       tensor != tensors.rend() && bytes + room_for(*tensor) <= limit; ++tensor, ++count) {
    bytes += room_for(*tensor);
  }
  return {count, bytes};
}

}  // namespace

Staging::Staging(const Tensors& tensors, int64_t limit)
    : memory_(allocate_whole_pages(last_that_fit(tensors, limit).second)) {
  prepared_ = std::async(std::launch::async, [this, place = device().place] {
    if (memory_.numel() == 0) return;
    std::memset(memory_.data_ptr(), 0, memory_.nbytes());
    if (!place.is_cuda()) return;
    const std::string problem = cuda::pin(place.index(), memory_.data_ptr(), memory_.nbytes());
    is_pinned_ = problem.empty();
    if (is_pinned_) return;
    spdlog::warn(
        "cannot pin {} of main memory ({}), so saves pause training for longer; lower "
        "checkpoint.staging_mib",
        format_bytes(memory_.numel()), problem);
  });
}

Staging::~Staging() {
  prepared_.wait();
  if (is_pinned_) cuda::unpin(memory_.data_ptr());
}

Tensors Staging::copy_last(const Tensors& tensors) {
  prepared_.get();
  Tensors copies;
  int64_t start = 0;
  for (const at::Tensor& tensor :
       std::span(tensors).last(last_that_fit(tensors, memory_.numel()).first)) {
    copies.push_back(memory_.narrow(0, start, static_cast<int64_t>(tensor.nbytes()))
                         .view(tensor.scalar_type())
                         .view(tensor.sizes())
                         .copy_(tensor, /*non_blocking=*/true));
    start += room_for(tensor);
  }
  return copies;
}

}  // namespace runtime
