// Where the ranks of one host post their collectives, and share out the work on them. It lies in
// memory that they all map.
#pragma once

#include <sys/types.h>

#include <atomic>
#include <cstdint>
#include <functional>
#include <optional>

namespace runtime {

class SharedQueue {
 public:
  // The collectives that can be in flight. A further one first completes the oldest.
  static constexpr uint64_t kSlots = 64;

  // One rank's side of a collective. The addresses are its own.
  struct Post {
    int64_t kind, bytes;
    char *input, *output;
  };
  // A piece of the work for that rank's result.
  struct Task {
    int rank;
    uint64_t piece;
  };

  // The first rank makes the board, and the others open its file. Each throws if it cannot.
  explicit SharedQueue(int ranks);
  SharedQueue(int ranks, pid_t owner, int file);
  SharedQueue(const SharedQueue&) = delete;
  SharedQueue& operator=(const SharedQueue&) = delete;
  ~SharedQueue();

  int file() const { return file_; }

  // Collectives are numbered from 1, and each has `pieces` tasks for every rank.
  void post(uint64_t number, int rank, const Post& post);
  // Stands while a task of the collective is unfinished.
  const Post& post_of(uint64_t number, int rank) const { return entry(number, rank).post; }
  // Runs the tasks that nobody has taken, those of `rank` first, until all are done. So a
  // collective needs every rank's post, but only one rank's wait.
  void complete(uint64_t number, uint64_t pieces, int rank, const std::function<void(Task)>& run);

 private:
  struct alignas(64) Entry {
    Post post;
    // The collective's number in the high bits, so both only ever rise.
    std::atomic<uint64_t> taken, done;
  };
  struct alignas(64) Bell {
    std::atomic<uint32_t> rings, sleepers;
  };

  size_t bytes() const { return sizeof(Bell) + kSlots * ranks_ * sizeof(Entry); }
  void map();
  Entry& entry(uint64_t number, int rank) const;
  void ring() const;
  // Until that counter of every rank has reached `least`.
  void await(uint64_t number, std::atomic<uint64_t> Entry::* counter, uint64_t least) const;

  int ranks_;
  int file_;
  Bell* bell_ = nullptr;  // the entries follow it
};

}  // namespace runtime
