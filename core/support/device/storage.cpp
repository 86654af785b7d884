#include "device/storage.h"

#include <ATen/ops/empty.h>
#include <unistd.h>

#include "base/error.h"
#include "device/buffer_checks.h"

namespace runtime {

at::Tensor alias(const at::Tensor& base, int64_t offset, at::IntArrayRef shape) {
  const int64_t count = c10::multiply_integers(shape);
  if (!base.is_contiguous() || offset < 0 || count < 0 || offset + count > base.numel()) {
    fail("an alias of elements {} to {} does not fit a contiguous base of {}", offset,
         offset + count, base.numel());
  }
  // The alias is built by hand, since set_ would re-allocate a storage that has been freed.
  at::Tensor result = at::empty({0}, base.options());
  c10::TensorImpl& implementation = *result.unsafeGetTensorImpl();
  implementation.set_storage_keep_dtype(base.storage());
  implementation.set_storage_offset(base.storage_offset() + offset);
  implementation.set_sizes_contiguous(shape);
  return result;
}

void set_allocated(const at::Tensor& base, bool allocated) {
  const c10::Storage& storage = base.storage();
  if (base.storage_offset() != 0 || (storage.nbytes() != 0 && storage.nbytes() != base.nbytes())) {
    fail("tensor_set_allocated: expected a tensor that spans its whole storage");
  }
  const size_t bytes = allocated ? base.nbytes() : 0;
  if (storage.nbytes() == bytes) return;
  if (!allocated) poison(base);
  storage.set_data_ptr_noswap(storage.allocator()->allocate(bytes));
  storage.set_nbytes(bytes);
  if (allocated) poison(base);
}

void borrow_memory(const at::Tensor& base, const at::Tensor& lender) {
  const c10::Storage& storage = base.storage();
  if (storage.nbytes() != 0 || base.storage_offset() != 0 || !lender.is_contiguous() ||
      lender.nbytes() < base.nbytes() || lender.device() != base.device()) {
    fail(
        "tensor_borrow_memory: expected a freed base, and a contiguous lender of at least {} bytes",
        base.nbytes());
  }
  storage.set_data_ptr_noswap({lender.data_ptr(), lender.device()});
  storage.set_nbytes(base.nbytes());
}

at::Tensor allocate_whole_pages(int64_t bytes) {
  const int64_t page = sysconf(_SC_PAGESIZE);
  const at::Tensor block = at::empty({bytes + 2 * page}, at::kByte);
  return block.narrow(0, page - reinterpret_cast<intptr_t>(block.data_ptr()) % page, bytes);
}

}  // namespace runtime
