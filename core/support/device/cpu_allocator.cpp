#include "device/cpu_allocator.h"

#include <ATen/ceil_div.h>
#include <c10/core/CPUAllocator.h>
#include <sys/mman.h>

#include <algorithm>

#include "base/error.h"
#include "base/text.h"

namespace runtime {
namespace {

constexpr size_t kAlignment = 64;
// Pages that were never touched cost nothing, so segments can be generous.
constexpr size_t kSegmentBytes = size_t{1} << 30;

// The pool would hide overruns and use after release from AddressSanitizer, and its lock would hide
// races from ThreadSanitizer. Such builds bypass it, and so report no tensor memory.
#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
constexpr bool kIsSanitized = true;
#else
constexpr bool kIsSanitized = false;
#endif

thread_local int64_t allocated_by_this_thread = 0;

BlockPool& tensor_pool() {
  static auto& pool = *new BlockPool;  // tensors may outlive static destructors
  return pool;
}

void* allocate_tensor(size_t bytes) {
  if (!kIsSanitized) return tensor_pool().allocate(bytes);
  allocated_by_this_thread += static_cast<int64_t>(bytes);
  return operator new(bytes, std::align_val_t{kAlignment});
}

void release_tensor(void* data) {
  kIsSanitized ? operator delete(data, std::align_val_t{kAlignment}) : tensor_pool().release(data);
}

class PooledAllocator final : public c10::Allocator {
 public:
  c10::DataPtr allocate(size_t bytes) override {
    void* data = bytes > 0 ? allocate_tensor(bytes) : nullptr;
    return {data, data, raw_deleter(), c10::Device(c10::DeviceType::CPU)};
  }
  c10::DeleterFnPtr raw_deleter() const override { return release_tensor; }
  void copy_data(void* destination, const void* source, size_t bytes) const override {
    default_copy_data(destination, source, bytes);
  }
};

}  // namespace

BlockPool::~BlockPool() {
  for (const auto& [start, size] : segments_) munmap(start, size);
}

void BlockPool::add_segment(size_t bytes) {
  const size_t size = at::round_up(bytes, kSegmentBytes);
  void* memory = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (memory == MAP_FAILED) {
    fail("out of main memory: asked for {} with {} in use. {}",
         format_bytes(static_cast<int64_t>(bytes)), format_bytes(usage_.in_use), kMemoryAdvice);
  }
  madvise(memory, size, MADV_HUGEPAGE);  // only advice: fewer faults and TLB misses
  segments_.emplace(memory, size);
  blocks_.emplace(static_cast<char*>(memory), Block{size, true});
  free_blocks_.emplace(size, static_cast<char*>(memory));
  usage_.reserved += static_cast<int64_t>(size);
}

void* BlockPool::allocate(size_t bytes) {
  const size_t size = at::round_up(bytes, kAlignment);
  const std::scoped_lock lock(mutex_);
  if (free_blocks_.empty() || free_blocks_.rbegin()->first < size) add_segment(size);
  const auto [room, start] =
      free_blocks_.extract(free_blocks_.lower_bound({size, nullptr})).value();
  Block& block = blocks_.at(start);
  block.size = size;
  block.is_free = false;
  if (room > size) {
    blocks_.emplace(start + size, Block{room - size, true});
    free_blocks_.emplace(room - size, start + size);
  }
  allocated_by_this_thread += static_cast<int64_t>(size);
  usage_.in_use += static_cast<int64_t>(size);
  usage_.peak_in_use = std::max(usage_.peak_in_use, usage_.in_use);
  return start;
}

void BlockPool::merge_with_next(Blocks::iterator block) {
  const auto next = std::next(block);
  if (next == blocks_.end() || segments_.contains(next->first)) return;
  if (!block->second.is_free || !next->second.is_free) return;
  free_blocks_.erase({block->second.size, block->first});
  free_blocks_.erase({next->second.size, next->first});
  block->second.size += next->second.size;
  blocks_.erase(next);
  free_blocks_.emplace(block->second.size, block->first);
}

void BlockPool::release(void* pointer) {
  if (pointer == nullptr) return;
  const std::scoped_lock lock(mutex_);
  const auto block = blocks_.find(static_cast<char*>(pointer));
  usage_.in_use -= static_cast<int64_t>(block->second.size);
  block->second.is_free = true;
  free_blocks_.emplace(block->second.size, block->first);
  merge_with_next(block);
  if (!segments_.contains(block->first)) merge_with_next(std::prev(block));
}

BlockPool::Usage BlockPool::usage() const {
  const std::scoped_lock lock(mutex_);
  return usage_;
}

int64_t bytes_allocated_by_this_thread() {
  return allocated_by_this_thread;
}

const BlockPool& pool_cpu_tensors() {
  static PooledAllocator allocator;
  c10::SetCPUAllocator(&allocator, /*priority=*/1);
  return tensor_pool();
}

}  // namespace runtime
