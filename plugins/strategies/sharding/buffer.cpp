#include "sharding/buffer.h"

#include <algorithm>

namespace sharding {

int64_t DoubleBuffer::reserve(int32_t unit, int64_t bytes) {
  return std::exchange(unit_bytes_[unit], unit_bytes_[unit] + bytes);
}

void DoubleBuffer::allocate(const Allocator& allocator) {
  int64_t largest = 0;
  for (const auto& [unit, needed] : unit_bytes_) largest = std::max(largest, needed);
  for (Block& block : blocks_) block.memory = allocator(largest, RT_UINT8);
}

rt::Tensor DoubleBuffer::acquire(int32_t unit, int64_t start, int64_t bytes) {
  auto* block = std::ranges::find(blocks_, unit, &Block::unit);
  if (block == blocks_.end()) block = std::ranges::find(blocks_, 0, &Block::users);
  if (block == blocks_.end()) rt::fail("three units need the two permanent buffers at once");
  block->unit = unit;
  ++block->users;
  return rt::alias(block->memory, start, {bytes});
}

void DoubleBuffer::release(int32_t unit) {
  --std::ranges::find(blocks_, unit, &Block::unit)->users;
}

Buffer::Buffer(int64_t count, rt_dtype dtype, Source source)
    : tensor_(source.permanent ? source.permanent(count, dtype)
                               : rt::Tensor::empty({count}, dtype)),
      source_(std::move(source)),
      bytes_(count * (dtype == RT_FLOAT32 ? 4 : 2)) {
  if (source_.permanent) return;
  rt::set_allocated(tensor_, false);
  if (source_.blocks != nullptr) start_ = source_.blocks->reserve(source_.unit, bytes_);
}

void Buffer::hold() {
  if (source_.permanent || std::exchange(held_, true)) return;
  if (source_.blocks != nullptr) {
    rt::borrow_memory(tensor_, source_.blocks->acquire(source_.unit, start_, bytes_));
  } else {
    rt::set_allocated(tensor_, true);
  }
}

void Buffer::release() {
  if (!std::exchange(held_, false)) return;
  rt::set_allocated(tensor_, false);
  if (source_.blocks != nullptr) source_.blocks->release(source_.unit);
}

rt::Tensor local_slice(const rt::Tensor& flat, const rt::Group& group) {
  const int64_t count = flat.numel() / group.size();
  return rt::alias(flat, count * group.rank(), {count});
}

}  // namespace sharding
