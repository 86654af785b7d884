#include "device/side_stream.h"

#include <ATen/ops/from_blob.h>
#include <ATen/ops/zeros.h>
#include <c10/core/Event.h>
#include <c10/core/StreamGuard.h>

#include "base/error.h"
#include "base/text.h"
#include "device/buffer_checks.h"
#include "device/cuda.h"
#include "device/device.h"
#include "device/span.h"
#include "device/storage.h"

namespace runtime {
namespace {

c10::Stream current_stream() {
  return c10::impl::VirtualGuardImpl(device().place.type()).getStream(device().place);
}

// NCCL's streams come from the pool of high priority, so they are never one of these.
c10::Stream stream_of(SideStream stream) {
  const auto take = [] {
    return c10::impl::VirtualGuardImpl(device().place.type())
        .getStreamFromGlobalPool(device().place, /*isHighPriority=*/false);
  };
  static const std::array streams{take(), take(), take()};
  return streams[static_cast<size_t>(stream)];
}

// Returns an event that marks the end of the work queued on the current stream so far.
std::shared_ptr<c10::Event> record_event() {
  auto event = std::make_shared<c10::Event>(device().place.type());
  event->record(current_stream());
  return event;
}

}  // namespace

Work start_on_side_stream(SideStream stream, const std::function<Work()>& start) {
  if (!device().place.is_cuda()) return start();
  record_event()->block(stream_of(stream));
  const c10::StreamGuard guard(stream_of(stream));
  Work work = start();
  return {[work, end = record_event()]() mutable {
    work.wait();
    end->block(current_stream());
  }};
}

Work start_copy(const at::Tensor& target, const at::Tensor& source) {
  if (!target.is_contiguous() || !source.is_contiguous() || target.numel() != source.numel() ||
      target.dtype() != source.dtype()) {
    fail(
        "tensor_copy: got {} and {} elements, expected contiguous tensors of the same size and "
        "dtype",
        target.numel(), source.numel());
  }
  const Span span("copy");
  return start_checked("a copy", target, source, [](const at::Tensor& to, const at::Tensor& from) {
    return start_on_side_stream(to.is_cpu() ? SideStream::kFromDevice : SideStream::kToDevice, [&] {
      to.variable_data().view(-1).copy_(from.detach().view(-1), /*non_blocking=*/true);
      return Work();
    });
  });
}

at::Tensor to_device_ahead(const at::Tensor& tensor) {
  if (!device().place.is_cuda()) return to_device(tensor);
  const c10::Stream compute = current_stream();
  // The copy is allocated on the side stream, so it cannot reuse memory that queued kernels still
  // need.
  const c10::StreamGuard guard(stream_of(SideStream::kBatches));
  at::Tensor copy = to_device(tensor);
  record_event()->block(compute);
  copy.record_stream(compute);
  return copy;
}

at::Tensor pinned_zeros(int64_t count, c10::ScalarType type) {
  if (device().place.is_cpu() || count == 0) return at::zeros({count}, type);
  const at::Tensor pages =
      allocate_whole_pages(count * static_cast<int64_t>(c10::elementSize(type))).zero_();
  const std::string problem = cuda::pin(device().place.index(), pages.data_ptr(), pages.nbytes());
  if (!problem.empty()) {
    fail("cannot pin another {} of main memory: {}. Shard over more nodes, or do not offload",
         format_bytes(pages.numel()), problem);
  }
  return at::from_blob(
      pages.data_ptr(), {count}, [pages](void* memory) { cuda::unpin(memory); }, at::dtype(type));
}

}  // namespace runtime
