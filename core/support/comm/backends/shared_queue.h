// A queue in shared memory. The ranks of one node submit their collectives to it, and divide the
// work on them.
#pragma once

#include <sys/types.h>

#include <atomic>
#include <cstdint>
#include <functional>
#include <optional>

namespace runtime {

class SharedQueue {
 public:
  // At most this many collectives are in flight. Starting another one first completes the oldest.
  static constexpr uint64_t kSlots = 64;

  // One rank's side of a collective. The pointers are in that rank's address space.
  struct Request {
    int64_t kind, bytes;
    char *input, *output;
  };
  // The work of computing one chunk of one rank's result.
  struct Task {
    int rank;
    uint64_t chunk;
  };

  // The first rank creates the queue, and the others open its file. Both throw on failure.
  explicit SharedQueue(int ranks);
  SharedQueue(int ranks, pid_t owner, int file);
  SharedQueue(const SharedQueue&) = delete;
  SharedQueue& operator=(const SharedQueue&) = delete;
  ~SharedQueue();

  int file() const { return file_; }

  // Collectives are numbered from 1, and each has `chunks` tasks for every rank.
  void submit(uint64_t number, int rank, const Request& request);
  // The request stays valid while any task of the collective is unfinished.
  const Request& request_of(uint64_t number, int rank) const { return entry(number, rank).request; }
  // Runs the unclaimed tasks, starting with those of `rank`, and returns when all are done. Every
  // rank must submit a collective, but one waiting rank is enough to finish it.
  void complete(uint64_t number, uint64_t chunks, int rank, const std::function<void(Task)>& run);

 private:
  struct alignas(64) Entry {
    Request request;
    // The high bits hold the collective's number, so both counters only increase.
    std::atomic<uint64_t> taken, done;
  };
  struct alignas(64) Futex {
    std::atomic<uint32_t> sequence, sleepers;
  };

  size_t bytes() const { return sizeof(Futex) + kSlots * ranks_ * sizeof(Entry); }
  void map();
  Entry& entry(uint64_t number, int rank) const;
  void wake_all() const;
  // Blocks until `counter` has reached `least` for every rank.
  void await(uint64_t number, std::atomic<uint64_t> Entry::* counter, uint64_t least) const;

  int ranks_;
  int file_;
  Futex* futex_ = nullptr;  // the entries follow it
};

}  // namespace runtime
