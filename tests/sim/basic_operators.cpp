#include "basic_operators.h"

#include <ATen/EmptyTensor.h>
#include <ATen/core/LegacyTypeDispatch.h>
#include <ATen/ops/resize_native.h>
#include <c10/core/impl/VirtualGuardImpl.h>
#include <torch/library.h>

#include "gpus.h"
#include "memory.h"
#include "pinned.h"
#include "rules.h"
#include "steps.h"
#include "tensors.h"

namespace runtime::sim {
namespace {

constexpr c10::DispatchKeySet kOnDevice(c10::DispatchKey::CUDA);

void check_options(std::optional<c10::Device> place, std::optional<bool> pinned) {
  TORCH_CHECK(!pinned.value_or(false), "only tensors in main memory can be pinned");
  if (!place || !place->has_index()) place = c10::impl::VirtualGuardImpl(c10::kCUDA).getDevice();
  expect_own_gpu(place->index(), "a tensor is allocated");
}

at::Tensor empty(at::IntArrayRef sizes, std::optional<c10::ScalarType> type,
                 std::optional<c10::Layout> /*layout*/, std::optional<c10::Device> place,
                 std::optional<bool> pinned, std::optional<c10::MemoryFormat> format) {
  check_options(place, pinned);
  return at::detail::empty_generic(sizes, &device_allocator(), kOnDevice,
                                   c10::dtype_or_default(type), format);
}

at::Tensor empty_strided(at::IntArrayRef sizes, at::IntArrayRef strides,
                         std::optional<c10::ScalarType> type, std::optional<c10::Layout> /*layout*/,
                         std::optional<c10::Device> place, std::optional<bool> pinned) {
  check_options(place, pinned);
  return at::detail::empty_strided_generic(sizes, strides, &device_allocator(), kOnDevice,
                                           c10::dtype_or_default(type));
}

// The CPU kernel would copy the old contents on the host, so the storage grows here first.
const at::Tensor& resize(const at::Tensor& self, at::IntArrayRef sizes,
                         std::optional<c10::MemoryFormat> format) {
  const c10::Storage& storage = self.storage();
  const size_t needed =
      at::detail::computeStorageNbytesContiguous(sizes, self.itemsize(), self.storage_offset());
  if (self.sizes() != sizes && c10::multiply_integers(sizes) > 0 && needed > storage.nbytes()) {
    c10::DataPtr grown = device_allocator().allocate(needed);
    if (storage.nbytes() > 0)
      device_allocator().copy_data(grown.get(), storage.data(), storage.nbytes());
    storage.set_data_ptr_noswap(std::move(grown));
    storage.set_nbytes(needed);
  }
  return at::native::resize_(self, sizes, format);
}

void copy_within_device(const at::Tensor& target, const at::Tensor& source) {
  const Tick tick = enqueue(current_stream());
  use_tensor(source, {"copy_", tick, /*writes=*/false});
  use_tensor(target, {"copy_", tick, /*writes=*/true});
  const at::Tensor to = host_view(target);
  to.copy_(target.is_alias_of(source) ? host_view(source, to.storage()) : host_view(source));
  ++counts().launches["copy_"];
  counts().bytes["copy_"] += static_cast<int64_t>(target.nbytes() + source.nbytes());
}

void copy_across(const at::Tensor& target, const at::Tensor& source, bool non_blocking) {
  const bool to_host = target.is_cpu();
  const at::Tensor &on_host = to_host ? target : source, &on_device = to_host ? source : target;
  const Tick tick = enqueue(current_stream());
  use_tensor(on_device, {"copy_", tick, /*writes=*/!to_host});
  const auto copy = [&] {
    to_host ? target.copy_(host_view(source)) : host_view(target).copy_(source);
  };
  const bool is_direct = is_pinned(on_host.const_data_ptr()) && on_host.is_contiguous();
  if (is_direct) {
    copy_with_pinned(on_host.const_data_ptr(), extent_in_bytes(on_host), {"copy_", tick, to_host},
                     copy);
  } else {
    copy();
  }
  ++(to_host ? counts().copies_to_host : counts().copies_to_device);
  (to_host ? counts().bytes_to_host : counts().bytes_to_device) +=
      static_cast<int64_t>(target.nbytes());
  if (non_blocking && is_direct) return;

  note_wait(fmt::format("a {} of {} to {}",
                        non_blocking ? "copy without pinned memory" : "blocking copy",
                        describe(source), target.device().str()));
  // CUDA may or may not wait for the stream before it stages an upload, so that orders nothing.
  if (to_host || !non_blocking) make_host_wait(clock_of(tick.stream));
}

at::Tensor& copy(at::Tensor& self, const at::Tensor& source, bool non_blocking) {
  if (self.numel() == 0 || self.is_same(source)) return self;
  const at::AutoDispatchBelowADInplaceOrView below_autograd;
  if (self.is_cuda() && source.is_cuda()) {
    copy_within_device(self, source);
  } else {
    copy_across(self, source, non_blocking);
  }
  return self;
}

void record_tensor_stream(at::Tensor& self, c10::Stream stream) {
  record_stream(self.storage().data(), stream.id());
}

}  // namespace

void register_basic_operators(torch::Library& aten) {
  aten.impl("empty.memory_format", TORCH_FN(empty));
  aten.impl("empty_strided", TORCH_FN(empty_strided));
  aten.impl("resize_", TORCH_FN(resize));
  aten.impl("copy_", TORCH_FN(copy));
  aten.impl("record_stream", TORCH_FN(record_tensor_stream));
}

}  // namespace runtime::sim
