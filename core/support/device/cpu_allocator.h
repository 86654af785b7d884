#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <mutex>
#include <set>
#include <utility>

namespace runtime {

// A caching allocator for main memory, since each fresh page costs a page fault. Blocks are split
// to size and merged when freed, so memory use levels off even if every batch has a different
// length.
class BlockPool {
 public:
  struct Usage {
    int64_t in_use = 0;
    int64_t peak_in_use = 0;
    int64_t reserved = 0;
  };

  BlockPool() = default;
  BlockPool(const BlockPool&) = delete;
  BlockPool& operator=(const BlockPool&) = delete;
  ~BlockPool();

  void* allocate(size_t bytes);
  void release(void* pointer);
  Usage usage() const;

 private:
  struct Block {
    size_t size;
    bool is_free;
  };
  using Blocks = std::map<char*, Block>;

  void add_segment(size_t bytes);
  void merge_with_next(Blocks::iterator block);

  mutable std::mutex mutex_;
  std::map<void*, size_t> segments_;
  Blocks blocks_;
  std::set<std::pair<size_t, char*>> free_blocks_;
  Usage usage_;
};

// Returns all the bytes that the calling thread has ever asked a pool for.
int64_t bytes_allocated_by_this_thread();

// Makes LibTorch take its CPU tensors from a pool, and returns that pool.
const BlockPool& pool_cpu_tensors();

}  // namespace runtime
