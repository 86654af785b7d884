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
  return start_checked(
      operation, Tensors{output}, Tensors{input},
      [&](const Tensors& outputs, const Tensors& inputs) { return start(outputs[0], inputs[0]); });
}

Work start_checked(const char* operation, const Tensors& outputs, const Tensors& inputs,
                   const ListStarter& start) {
  if (!device().checks_buffers) return start(outputs, inputs);
  const Span starting("planned wait for", "run.check_buffers");  // its copies are not pinned
  static std::minstd_rand random(std::random_device{}());
  std::this_thread::sleep_for(std::chrono::microseconds(random() % kMaxDelayMicroseconds));

  Tensors sources, results;
  std::ranges::transform(inputs, std::back_inserter(sources), copy_if_any);
  for (const at::Tensor& output : outputs)
    results.push_back(!inputs.empty() && output.is_same(inputs[0]) ? sources[0]
                                                                   : copy_if_any(output));
  Work work = start(results, sources);
  std::ranges::for_each(outputs, poison);
  using Snapshots = std::vector<TensorSnapshot>;
  return {[operation, work, sources, results, written = Snapshots(outputs.begin(), outputs.end()),
           read = Snapshots(inputs.begin(), inputs.end())]() mutable {
    work.wait();
    const Span waiting("planned wait for", "run.check_buffers");
    const bool outputs_are_intact = std::ranges::all_of(written, &TensorSnapshot::is_intact);
    if (!outputs_are_intact || !std::ranges::all_of(read, &TensorSnapshot::is_intact)) {
      fail("run.check_buffers: the {} of {} was changed or freed before its wait",
           outputs_are_intact ? "input" : "output", operation);
    }
    for (size_t i = 0; i < results.size(); ++i) {
      if (!written[i].bytes.defined()) continue;
      // The device is still writing a result in main memory.
      if (results[i].device() != device().place) DeviceEvent().wait();
      bytes_of(written[i].tensor).copy_(bytes_of(results[i]));
    }
  }};
}

}  // namespace runtime
