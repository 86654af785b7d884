#pragma once

#include <runtime/strategy.hpp>

#include <array>
#include <functional>
#include <map>

namespace sharding {

// Allocates a flat tensor of zeros that is kept for the whole run.
using Allocator = std::function<rt::Tensor(int64_t count, rt_dtype dtype)>;

// Two permanent blocks of memory, each large enough for any unit's buffers. One serves the unit
// that is computing, and the other the unit that is being all-gathered or reduced.
class DoubleBuffer {
 public:
  // Reserves room in the unit's block, and returns where it starts.
  int64_t reserve(int32_t unit, int64_t bytes);
  // Call this once, after all calls of `reserve`.
  void allocate(const Allocator& allocator);
  rt::Tensor acquire(int32_t unit, int64_t start, int64_t bytes);
  void release(int32_t unit);

 private:
  struct Block {
    rt::Tensor memory;
    int32_t unit = -1;
    int32_t users = 0;
  };

  std::map<int32_t, int64_t> unit_bytes_;
  std::array<Block, 2> blocks_;
};

// A flat tensor that has memory only while it is held.
class Buffer {
 public:
  struct Source {
    DoubleBuffer* blocks = nullptr;  // if null, memory comes from the allocator
    int32_t unit = -1;
    Allocator permanent{};  // if set, it keeps its memory when released
  };

  Buffer() = default;
  Buffer(int64_t count, rt_dtype dtype, Source source);

  explicit operator bool() const { return static_cast<bool>(tensor_); }
  const rt::Tensor& tensor() const { return tensor_; }
  // Each does nothing if it is already done. The contents start undefined.
  void hold();
  void release();

 private:
  rt::Tensor tensor_;
  Source source_;
  int64_t start_ = 0, bytes_ = 0;
  bool held_ = false;
};

// Returns the slice of `flat` that belongs to this rank of `group`.
rt::Tensor local_slice(const rt::Tensor& flat, const rt::Group& group);

}  // namespace sharding
