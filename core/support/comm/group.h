// Collectives over c10d::Backend.
#pragma once

#include <ATen/core/Tensor.h>
#include <runtime/abi.h>

#include <functional>
#include <string>
#include <vector>

#include "base/handle.h"
#include "comm/messenger.h"
#include "comm/watchdog/flight_recorder.h"
#include "device/buffer_checks.h"
#include "device/device.h"

namespace c10d {
class Backend;
}  // namespace c10d

namespace runtime {

class Group : public rt_group {
 public:
  // A group of one needs no backend.
  Group(c10::intrusive_ptr<c10d::Backend> backend, bool is_gloo, std::vector<int> ranks,
        int own_rank, std::string channel, const Device& device, FlightRecorder& recorder);
  ~Group();

  int rank() const { return rank_; }
  int size() const { return size_; }

  [[nodiscard]] Work all_reduce(const at::Tensor& tensor, int32_t reduction = RT_SUM);
  // `part` may be in pinned memory.
  [[nodiscard]] Work all_gather(const at::Tensor& whole, const at::Tensor& part);
  [[nodiscard]] Work reduce_scatter(const at::Tensor& part, const at::Tensor& whole);

  // Both lists have a tensor for each rank. An undefined one is empty, as this rank's own must be.
  [[nodiscard]] Work all_to_all(const Tensors& outputs, const Tensors& inputs);
  // The counts say how many rows come from each rank, and go to it.
  [[nodiscard]] Work all_to_all_rows(const at::Tensor& output, std::vector<int64_t> output_counts,
                                     const at::Tensor& input, std::vector<int64_t> input_counts);

  [[nodiscard]] Work send(const at::Tensor& tensor, int peer);
  [[nodiscard]] Work receive(const at::Tensor& tensor, int peer);

  // Enables messages. `on_cpu` carries their shapes, and may be the group's own backend.
  void carry_messages(c10::intrusive_ptr<c10d::Backend> on_cpu);
  [[nodiscard]] Work send_message(const Message& message, int peer);
  // `message` is filled by the time that the work has been waited for.
  [[nodiscard]] Work receive_message(const std::shared_ptr<Message>& message, int count, int peer);

  // Allocates zeros on the device and registers them with NCCL. All ranks of the group must call
  // it.
  at::Tensor allocate(int64_t count, c10::ScalarType type);

 private:
  using PeerTensor = std::function<at::Tensor(int peer)>;
  struct Operation {
    const char* name;
    int peer;  // -1 for a collective
    std::string type;
    int64_t bytes;  // of the larger tensor, or all that a list sends
  };

  void check_dense(const char* collective, const at::Tensor& tensor) const;
  void check_parts(const char* collective, const at::Tensor& whole, const at::Tensor& part) const;
  Work exchange(const PeerTensor& outgoing, const PeerTensor& incoming);

  Work start_all_gather(at::Tensor whole, const at::Tensor& part);
  Work start_all_to_all(Tensors outputs, Tensors inputs);
  Work start_reduce_scatter(at::Tensor part, at::Tensor whole);
  at::Tensor take_scratch(int64_t bytes);
  void check_peer(const char* operation, int peer) const;
  Messenger& messenger() const;
  // Starts the operation, and records its start and its end in the flight recorder, the event log
  // and the profile.
  Work logged(const Operation& operation, const std::function<Work()>& start) const;
  // Does the same for an operation on two tensors, with run.check_buffers.
  Work logged(const char* operation, const at::Tensor& output, const at::Tensor& input, int peer,
              const Starter& start) const;

  const Device& device_;
  FlightRecorder& recorder_;
  c10::intrusive_ptr<c10d::Backend> backend_;
  std::unique_ptr<Messenger> messenger_;
  bool has_native_gathers_;  // all-gather and reduce-scatter need no staging copies
  std::vector<int> ranks_;
  std::string channel_, description_;
  std::vector<at::Tensor> scratch_;  // reused, so that steps after the first allocate nothing
  int rank_;
  int size_;
  int exchanges_ = 0;
};

}  // namespace runtime
