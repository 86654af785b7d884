// Sends tensors whose shapes the receiver does not know. A header with the shapes goes ahead of
// them, from CPU to CPU.
#pragma once

#include <future>
#include <map>

#include "device/device.h"
#include "device/work.h"

namespace c10d {
class Backend;
}  // namespace c10d

namespace runtime {

struct Message {
  Tensors tensors;
  std::vector<int32_t> marks;  // one for each tensor
};

class Messenger {
 public:
  // `on_cpu` is `backend` itself if the device is the CPU.
  Messenger(c10::intrusive_ptr<c10d::Backend> backend, c10::intrusive_ptr<c10d::Backend> on_cpu,
            const Device& device);
  ~Messenger();

  static at::Tensor header_of(const Message& message);
  // Returns the message that the header describes, with uninitialised tensors.
  Message allocate(const at::Tensor& header) const;

  Work send(const at::Tensor& header, const Tensors& tensors, int peer);
  Work receive(const std::shared_ptr<Message>& message, int count, int peer);

 private:
  c10::intrusive_ptr<c10d::Backend> backend_, on_cpu_;
  const Device& device_;
  // By peer, the latest receive. It is ready once it has started all its transfers.
  std::map<int, std::shared_future<Work>> latest_;
};

}  // namespace runtime
