#include "comm/messenger.h"

#include <ATen/ops/empty.h>

#include <thread>

#include "base/error.h"
#include "comm/backends/pending.h"

namespace runtime {
namespace {

// The header has one line per tensor: its mark, dtype, ndim and shape.
constexpr int64_t kMaxDimensions = 8, kShapeAt = 3, kLine = kShapeAt + kMaxDimensions;

Message allocate_on(c10::Device place, const at::Tensor& header) {
  Message message;
  std::span lines(header.const_data_ptr<int64_t>(), header.numel());
  for (; !lines.empty(); lines = lines.subspan(kLine)) {
    message.marks.push_back(static_cast<int32_t>(lines[0]));
    message.tensors.push_back(
        at::empty(at::IntArrayRef(&lines[kShapeAt], lines[2]),
                  at::device(place).dtype(static_cast<c10::ScalarType>(lines[1]))));
  }
  return message;
}

}  // namespace

Messenger::Messenger(c10::intrusive_ptr<c10d::Backend> backend,
                     c10::intrusive_ptr<c10d::Backend> on_cpu, const Device& device)
    : backend_(std::move(backend)), on_cpu_(std::move(on_cpu)), device_(device) {}

Messenger::~Messenger() = default;

at::Tensor Messenger::header_of(const Message& message) {
  std::vector<int64_t> header;
  for (size_t i = 0; i < message.tensors.size(); ++i) {
    const at::Tensor& tensor = message.tensors[i];
    if (tensor.dim() > kMaxDimensions)
      fail("send_message: got {} dimensions, expected at most {}", tensor.dim(), kMaxDimensions);
    header.insert(header.end(),
                  {message.marks[i], static_cast<int64_t>(tensor.scalar_type()), tensor.dim()});
    header.insert(header.end(), tensor.sizes().begin(), tensor.sizes().end());
    header.resize((i + 1) * kLine);
  }
  return host_tensor(header);
}

Message Messenger::allocate(const at::Tensor& header) const {
  return allocate_on(device_.place, header);
}

Work Messenger::send(const at::Tensor& header, const Tensors& tensors, int peer) {
  std::vector<Pending> pending = start_sending(*on_cpu_, {header}, peer);
  std::ranges::move(start_sending(*backend_, tensors, peer), std::back_inserter(pending));
  return waiting_for(std::move(pending));
}

Work Messenger::receive(const std::shared_ptr<Message>& message, int count, int peer) {
  // It copies what it needs, since after a failure it may outlive this object.
  auto start = [backend = backend_, on_cpu = on_cpu_, place = device_.place, message, count, peer] {
    const at::Tensor header = at::empty({count * kLine}, at::kLong);
    waiting_for(start_receiving(*on_cpu, {header}, peer)).wait();
    *message = allocate_on(place, header);
    return waiting_for(start_receiving(*backend, message->tensors, peer));
  };
  // The sender's thread runs ahead of its GPU, so the header comes long before the values are due.
  if (device_.place.is_cuda()) return start();

  // On the CPU both come at once. A thread waits for them, so that the transfer overlaps compute.
  std::packaged_task<Work()> task([start = std::move(start), earlier = latest_[peer]]() mutable {
    if (earlier.valid()) std::exchange(earlier, {}).wait();
    return std::function(std::move(start))();
  });
  const std::shared_future<Work> started = task.get_future();
  latest_[peer] = started;
  std::thread(std::move(task)).detach();
  return {[this, started, peer] {
    Work(started.get()).wait();
    // The latest receive would keep its tensors alive.
    if (std::shared_future<Work>& latest = latest_[peer];
        latest.valid() && latest.wait_for(std::chrono::seconds(0)) == std::future_status::ready)
      latest = {};
  }};
}

}  // namespace runtime
