#include "device/dry.h"

#include <c10/core/Allocator.h>

#include "base/error.h"

namespace runtime::dry {
namespace {

struct Block {
  int64_t bytes, generation;
  bool in_main_memory = false;
  at::Tensor values;
};

struct MemoryCounter {
  int64_t on_device = 0, in_main_memory = 0, peak = 0;
  int64_t generation = 0, limit = INT64_MAX;
  bool is_exceeded = false;
  std::function<void()> observer;
};

double counted_flops = 0;

MemoryCounter& counter() {
  static auto& only = *new MemoryCounter;  // tensors may outlive static destructors
  return only;
}

void free_block(void* context) {
  MemoryCounter& all = counter();
  const std::unique_ptr<Block> block(static_cast<Block*>(context));
  if (block->generation != all.generation) return;
  if (all.on_device > all.peak && all.observer) {
    all.peak = all.on_device;
    all.observer();
  }
  (block->in_main_memory ? all.in_main_memory : all.on_device) -= block->bytes;
}

class CountingAllocator final : public c10::Allocator {
 public:
  c10::DataPtr allocate(size_t bytes) override {
    if (static_cast<int64_t>(bytes) > counter().limit - counter().on_device) {
      counter().is_exceeded = true;
      fail("the planned memory is full");
    }
    auto* block = new Block{static_cast<int64_t>(bytes), counter().generation};
    counter().on_device += block->bytes;
    // LibTorch wants an address, which is never dereferenced.
    return {block, block, free_block, c10::kMeta};
  }
  void copy_data(void* /*target*/, const void* /*source*/, size_t /*bytes*/) const override {}
};

Block* block_of(const at::Tensor& tensor) {
  return tensor.defined() ? tensor.storage().data_ptr().cast_context<Block>(free_block) : nullptr;
}

}  // namespace

void count_memory() {
  static CountingAllocator allocator;
  c10::SetAllocator(c10::kMeta, &allocator, /*priority=*/1);
}

void forget_tensors() {
  counter() = {.generation = counter().generation + 1};
}

int64_t bytes_in_use() {
  return counter().on_device;
}

int64_t bytes_in_main_memory() {
  return counter().in_main_memory;
}

int64_t bytes_owned(const at::Tensor& tensor) {
  const Block* block = block_of(tensor);
  return block != nullptr && !block->in_main_memory ? block->bytes : 0;
}

void watch_peaks(std::function<void()> observer) {
  counter().peak = 0;
  counter().observer = std::move(observer);
}

bool set_limit(int64_t bytes) {
  counter().limit = bytes;
  return std::exchange(counter().is_exceeded, false);
}

at::Tensor move_to_main_memory(const at::Tensor& tensor) {
  const int64_t bytes = bytes_owned(tensor);
  counter().on_device -= bytes;
  counter().in_main_memory += bytes;
  if (bytes > 0) block_of(tensor)->in_main_memory = true;
  return tensor;
}

bool is_in_main_memory(const at::Tensor& tensor) {
  return block_of(tensor) != nullptr && block_of(tensor)->in_main_memory;
}

void add_flops(double flops) {
  counted_flops += flops;
}

double take_flops() {
  return std::exchange(counted_flops, 0);
}

void remember_values(const at::Tensor& tensor, const at::Tensor& values) {
  if (block_of(tensor) != nullptr && !values.is_floating_point()) block_of(tensor)->values = values;
}

at::Tensor known_values(const at::Tensor& tensor) {
  const Block* block = block_of(tensor);
  const bool is_known = block != nullptr && block->values.defined() && tensor.is_contiguous() &&
                        block->values.numel() == tensor.numel() &&
                        block->values.dtype() == tensor.dtype();
  return is_known ? block->values.reshape(tensor.sizes()) : at::Tensor();
}

}  // namespace runtime::dry
