#include "device/buffer_checks.h"

#include <random>
#include <thread>

#include "base/error.h"
#include "device/device.h"
#include "device/event.h"
#include "device/span.h"

namespace runtime {
namespace {

constexpr int kMaxDelayMicroseconds = 2000;

// Returns a byte view with a separate version counter, so that autograd does not notice writes.
at::Tensor bytes_of(const at::Tensor& tensor) {
  return tensor.variable_data().as_strided({tensor.numel()}, {1}).view(at::kByte);
}

struct TensorSnapshot {
  explicit TensorSnapshot(const at::Tensor& tensor) : tensor(tensor) {
    if (!tensor.defined() || tensor.numel() == 0) return;
    memory = tensor.storage().data();
    bytes = bytes_of(tensor).clone();
  }

  bool is_intact() const {
    return !bytes.defined() || (tensor.storage().data() == memory && bytes_of(tensor).equal(bytes));
  }

  at::Tensor tensor, bytes;
  const void* memory = nullptr;
};

at::Tensor copy_if_any(const at::Tensor& tensor) {
  return tensor.defined() ? tensor.detach().clone() : tensor;
}

}  // namespace

void poison(const at::Tensor& tensor) {
  if (device().checks_buffers && tensor.defined() && tensor.numel() > 0)
    bytes_of(tensor).fill_(0xFF);  // NaN in every float type
}

Work start_checked(const char* operation, const at::Tensor& output, const at::Tensor& input,
                   const Starter& start) {
  if (!device().checks_buffers) return start(output, input);
  const Span starting("planned wait for", "run.check_buffers");  // its copies are not pinned
  static std::minstd_rand random(std::random_device{}());
  std::this_thread::sleep_for(std::chrono::microseconds(random() % kMaxDelayMicroseconds));

  const at::Tensor source = copy_if_any(input);
  const at::Tensor result = output.is_same(input) ? source : copy_if_any(output);
  Work work = start(result, source);
  poison(output);
  return {[operation, work, source, result, written = TensorSnapshot(output),
           read = TensorSnapshot(input)]() mutable {
    work.wait();
    const Span waiting("planned wait for", "run.check_buffers");
    if (!written.is_intact() || !read.is_intact()) {
      fail("run.check_buffers: the {} of {} was changed or freed before its wait",
           written.is_intact() ? "input" : "output", operation);
    }
    if (!written.bytes.defined()) return;
    if (result.device() != device().place) DeviceEvent().wait();  // the device is still writing it
    bytes_of(written.tensor).copy_(bytes_of(result));
  }};
}

}  // namespace runtime
