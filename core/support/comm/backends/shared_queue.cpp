#include "comm/backends/shared_queue.h"

#include <fcntl.h>
#include <linux/futex.h>
#include <sched.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <chrono>
#include <climits>
#include <cstring>

#include "base/error.h"

namespace runtime {
namespace {

constexpr int kPieceBits = 20;
// Waking a sleeping core takes longer than most waits last.
constexpr auto kSpin = std::chrono::microseconds(300);

}  // namespace

SharedQueue::SharedQueue(int ranks)
    : ranks_(ranks), file_(memfd_create("runtime-board", MFD_CLOEXEC)) {
  if (file_ >= 0 && ftruncate(file_, static_cast<off_t>(bytes())) != 0)
    close(std::exchange(file_, -1));
  map();
}

SharedQueue::SharedQueue(int ranks, pid_t owner, int file)
    : ranks_(ranks),
      file_(open(fmt::format("/proc/{}/fd/{}", owner, file).c_str(), O_RDWR | O_CLOEXEC)) {
  map();
}

void SharedQueue::map() {
  if (file_ < 0) fail("cannot open shared memory: {}", std::strerror(errno));
  void* memory = mmap(nullptr, bytes(), PROT_READ | PROT_WRITE, MAP_SHARED, file_, 0);
  if (memory == MAP_FAILED) {
    close(file_);
    fail("cannot map {} bytes of shared memory", bytes());
  }
  bell_ = static_cast<Bell*>(memory);
}

SharedQueue::~SharedQueue() {
  munmap(bell_, bytes());
  close(file_);
}

SharedQueue::Entry& SharedQueue::entry(uint64_t number, int rank) const {
  return reinterpret_cast<Entry*>(bell_ + 1)[number % kSlots * ranks_ + rank];
}

void SharedQueue::ring() const {
  ++bell_->rings;
  if (bell_->sleepers > 0) syscall(SYS_futex, &bell_->rings, FUTEX_WAKE, INT_MAX);
}

void SharedQueue::await(uint64_t number, std::atomic<uint64_t> Entry::* counter,
                        uint64_t least) const {
  const auto sleep_from = std::chrono::steady_clock::now() + kSpin;
  for (int rank = 0; rank < ranks_;) {
    const uint32_t rings = bell_->rings;
    if (entry(number, rank).*counter >= least) {
      ++rank;
    } else if (std::chrono::steady_clock::now() < sleep_from) {
      sched_yield();  // ranks may share a core
    } else {
      ++bell_->sleepers;
      syscall(SYS_futex, &bell_->rings, FUTEX_WAIT, rings, nullptr);
      --bell_->sleepers;
    }
  }
}

void SharedQueue::post(uint64_t number, int rank, const Post& post) {
  Entry& own = entry(number, rank);
  own.post = post;
  own.done = number << kPieceBits;
  own.taken = number << kPieceBits;
  ring();
}

void SharedQueue::complete(uint64_t number, uint64_t pieces, int rank,
                           const std::function<void(Task)>& run) {
  if (pieces >> kPieceBits != 0)
    fail("a collective is too large for run.shared_memory; turn that off");
  const uint64_t first = number << kPieceBits, end = first + pieces;
  await(number, &Entry::taken, first);
  for (int distance = 0; distance < ranks_; ++distance) {
    const int target = (rank + distance) % ranks_;
    Entry& tasks = entry(number, target);
    for (uint64_t next = tasks.taken; next < end; next = tasks.taken) {
      if (!tasks.taken.compare_exchange_strong(next, next + 1)) continue;
      run({target, next - first});
      if (++tasks.done == end) ring();
    }
  }
  await(number, &Entry::done, end);
}

}  // namespace runtime
