// Starts transfers on a c10d::Backend, and turns its works into ours.
#pragma once

#include <torch/csrc/distributed/c10d/Backend.hpp>

#include "device/device.h"
#include "device/work.h"

namespace runtime {

using Pending = c10::intrusive_ptr<c10d::Work>;

inline Work waiting_for(std::vector<Pending> pending) {
  return {[pending = std::move(pending)] {
    for (const Pending& work : pending) work->wait();
  }};
}

// Every backend has NCCL's limits, or a strategy might work on the CPU and fail on GPUs.
inline bool nccl_lacks(c10::ScalarType type) {
  return type == at::kShort || type == at::kUInt16 || type == at::kUInt32 || type == at::kUInt64;
}

inline at::Tensor transferable(const at::Tensor& tensor) {
  const at::Tensor flat = tensor.detach().view(-1);
  return nccl_lacks(flat.scalar_type()) ? flat.view(at::kByte) : flat;
}

// Transfers between two ranks arrive in order, so they all share the tag 0.
template <auto Transfer>
std::vector<Pending> start_transfers(c10d::Backend& backend, const Tensors& tensors, int peer) {
  std::vector<Pending> pending;
  for (const at::Tensor& tensor : tensors) {
    Tensors one{transferable(tensor)};
    if (tensor.numel() > 0) pending.push_back((backend.*Transfer)(one, peer, 0));
  }
  return pending;
}
inline constexpr auto start_sending = start_transfers<&c10d::Backend::send>;
inline constexpr auto start_receiving = start_transfers<&c10d::Backend::recv>;

}  // namespace runtime
