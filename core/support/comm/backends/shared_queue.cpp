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

constexpr int kChunkBits = 20;
// Waking a sleeping core takes longer than most waits last.
constexpr auto kSpin = std::chrono::microseconds(300);

}  // namespace

SharedQueue::SharedQueue(int ranks)
    : ranks_(ranks), file_(memfd_create("runtime-queue", MFD_CLOEXEC)) {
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
  futex_ = static_cast<Futex*>(memory);
}

SharedQueue::~SharedQueue() {
  munmap(futex_, bytes());
  close(file_);
}

SharedQueue::Entry& SharedQueue::entry(uint64_t number, int rank) const {
  return reinterpret_cast<Entry*>(futex_ + 1)[number % kSlots * ranks_ + rank];
}

void SharedQueue::wake_all() const {
  ++futex_->sequence;
  if (futex_->sleepers > 0) syscall(SYS_futex, &futex_->sequence, FUTEX_WAKE, INT_MAX);
}

void SharedQueue::await(uint64_t number, std::atomic<uint64_t> Entry::* counter,
                        uint64_t least) const {
  const auto sleep_from = std::chrono::steady_clock::now() + kSpin;
  for (int rank = 0; rank < ranks_;) {
    const uint32_t sequence = futex_->sequence;
    if (entry(number, rank).*counter >= least) {
      ++rank;
    } else if (std::chrono::steady_clock::now() < sleep_from) {
      sched_yield();  // ranks may share a core
    } else {
      ++futex_->sleepers;
      syscall(SYS_futex, &futex_->sequence, FUTEX_WAIT, sequence, nullptr);
      --futex_->sleepers;
    }
  }
}

void SharedQueue::submit(uint64_t number, int rank, const Request& request) {
  Entry& own = entry(number, rank);
  own.request = request;
  own.done = number << kChunkBits;
  own.taken = number << kChunkBits;
  wake_all();
}

void SharedQueue::complete(uint64_t number, uint64_t chunks, int rank,
                           const std::function<void(Task)>& run) {
  if (chunks >> kChunkBits != 0)
    fail("a collective is too large for run.shared_memory; turn that off");
  const uint64_t first = number << kChunkBits, end = first + chunks;
  await(number, &Entry::taken, first);
  for (int distance = 0; distance < ranks_; ++distance) {
    const int target = (rank + distance) % ranks_;
    Entry& tasks = entry(number, target);
    for (uint64_t next = tasks.taken; next < end; next = tasks.taken) {
      if (!tasks.taken.compare_exchange_strong(next, next + 1)) continue;
      run({target, next - first});
      if (++tasks.done == end) wake_all();
    }
  }
  await(number, &Entry::done, end);
}

}  // namespace runtime
