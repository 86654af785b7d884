// Collectives among the CPU ranks of one host. They read and write each other's tensors directly,
// so a byte is copied once, and by a rank that would otherwise wait.
#include <ATen/ops/add.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/from_blob.h>
#include <ATen/ops/maximum.h>
#include <ATen/ops/zeros.h>
#include <spdlog/spdlog.h>
#include <sys/prctl.h>
#include <sys/uio.h>
#include <unistd.h>

#include <random>

#include "base/error.h"
#include "comm/backends/backends.h"
#include "comm/backends/shared_queue.h"
#include "device/device.h"

namespace runtime {
namespace {

// Of a task. Two of them, and the sum, stay in the second cache.
constexpr int64_t kPieceBytes = 256 << 10;

enum Kind : uint8_t { kGather, kScatterSum, kSum, kMaximum };

// Two pieces for all groups, since only the training thread waits.
char* scratch(int which) {
  static const at::Tensor memory = at::empty({2 * kPieceBytes}, at::kByte);
  return static_cast<char*>(memory.data_ptr()) + which * kPieceBytes;
}

bool copy_between(decltype(process_vm_readv)* call, pid_t process, void* own, void* other,
                  int64_t bytes) {
  const iovec here{own, static_cast<size_t>(bytes)}, there{other, static_cast<size_t>(bytes)};
  return call(process, &here, 1, &there, 1, 0) == bytes;
}

class SharedMemory : public c10d::Backend {
 public:
  SharedMemory(c10::intrusive_ptr<Backend> gloo, std::unique_ptr<SharedQueue> board,
               std::vector<pid_t> processes)
      : Backend(gloo->getRank(), gloo->getSize()),
        gloo_(std::move(gloo)),
        board_(std::move(board)),
        processes_(std::move(processes)) {}

  using Pending = c10::intrusive_ptr<c10d::Work>;

  Pending allreduce(Tensors& tensors, const c10d::AllreduceOptions& options) override {
    const at::Tensor& all = tensors.at(0);
    return start(options.reduceOp == c10d::ReduceOp::MAX ? kMaximum : kSum, all, all,
                 (all.numel() + size_ - 1) / size_);
  }
  Pending _allgather_base(at::Tensor& whole, at::Tensor& part,
                          const c10d::AllgatherOptions& /*options*/) override {
    return start(kGather, whole, part, part.numel());
  }
  Pending _reduce_scatter_base(at::Tensor& part, at::Tensor& whole,
                               const c10d::ReduceScatterOptions& /*options*/) override {
    return start(kScatterSum, part, whole, part.numel());
  }
  Pending send(Tensors& tensors, int peer, int tag) override {
    return gloo_->send(tensors, peer, tag);
  }
  Pending recv(Tensors& tensors, int peer, int tag) override {
    return gloo_->recv(tensors, peer, tag);
  }
  void shutdown() override { gloo_->shutdown(); }

 private:
  // The ranks' stretches are `stretch` bytes each, but the last of an all-reduce may be cut short.
  struct Collective {
    uint64_t number;
    Kind kind;
    c10::ScalarType type;
    int64_t stretch, input_bytes;
  };

  struct Waiter : c10d::Work {
    Waiter(SharedMemory& backend, Collective collective, Tensors kept)
        : backend(backend),
          collective(collective),
          kept(std::make_unique<Tensors>(std::move(kept))) {}

    // After a failure here, the other ranks may still write to the tensors.
    ~Waiter() override { std::ignore = kept.release(); }

    bool wait(std::chrono::milliseconds /*timeout*/) override {
      backend.complete(collective);
      kept.reset();
      return true;
    }

    SharedMemory& backend;
    Collective collective;
    std::unique_ptr<Tensors> kept;
  };

  Pending start(Kind kind, const at::Tensor& output, const at::Tensor& input, int64_t count) {
    Collective& slot = in_flight_[++started_ % SharedQueue::kSlots];
    if (slot.number > 0) complete(slot);
    slot = {started_, kind, input.scalar_type(), count * input.element_size(),
            static_cast<int64_t>(input.nbytes())};
    board_->post(started_, rank_,
                 {kind + 256 * static_cast<int64_t>(slot.type), slot.input_bytes,
                  static_cast<char*>(input.data_ptr()), static_cast<char*>(output.data_ptr())});
    return c10::make_intrusive<Waiter>(*this, slot, Tensors{output, input});
  }

  void complete(const Collective& collective) {
    const int64_t pieces = (collective.stretch + kPieceBytes - 1) / kPieceBytes;
    board_->complete(collective.number, pieces, rank_, [&](SharedQueue::Task task) {
      check_agreement(collective.number);
      const int64_t begin = static_cast<int64_t>(task.piece) * kPieceBytes;
      const int64_t bytes = std::min(kPieceBytes, collective.stretch - begin);
      (this->*(collective.kind == kGather ? &SharedMemory::gather : &SharedMemory::reduce))(
          collective, task.rank, begin, bytes);
    });
  }

  // Or a rank would write past the end of another's tensor.
  void check_agreement(uint64_t number) const {
    const SharedQueue::Post& own = board_->post_of(number, rank_);
    for (int rank = 0; rank < size_; ++rank) {
      const SharedQueue::Post& other = board_->post_of(number, rank);
      if (other.kind == own.kind && other.bytes == own.bytes) continue;
      fail(
          "the ranks disagree on a collective, of {} bytes here and {} on the group's rank {}; run "
          "`runtime verify` on this layout",
          own.bytes, other.bytes, rank);
    }
  }

  // Gives where those bytes of a rank can be read: in place if they are ours, or else in `room`.
  char* fetch(int rank, char* address, int64_t bytes, char* room) const {
    if (rank == rank_) return address;
    if (!copy_between(process_vm_readv, processes_[rank], room, address, bytes)) lost(rank);
    return room;
  }
  void deliver(int rank, char* address, int64_t bytes, char* source) const {
    if (rank != rank_) {
      if (!copy_between(process_vm_writev, processes_[rank], source, address, bytes)) lost(rank);
    } else if (address != source) {
      std::memcpy(address, source, bytes);
    }
  }
  [[noreturn]] void lost(int rank) const {
    fail("cannot reach the memory of process {}: {}. If it is alive, set run.shared_memory=false",
         processes_[rank], std::strerror(errno));
  }

  void gather(const Collective& collective, int target, int64_t begin, int64_t bytes) const {
    for (int source = 0; source < size_; ++source) {
      char* from = board_->post_of(collective.number, source).input + begin;
      char* to =
          board_->post_of(collective.number, target).output + source * collective.stretch + begin;
      if (source == target && from == to) continue;
      deliver(target, to, bytes, fetch(source, from, bytes, target == rank_ ? to : scratch(0)));
    }
  }

  // The target's own values come first, whichever rank does the work, so the bits are always the
  // same.
  void reduce(const Collective& collective, int target, int64_t begin, int64_t bytes) const {
    const int64_t at = target * collective.stretch + begin;
    bytes = std::min(bytes, collective.input_bytes - at);
    if (bytes <= 0) return;
    const auto post = [&](int rank) { return board_->post_of(collective.number, rank); };
    const auto as_tensor = [&](char* memory) {
      const auto count = bytes / static_cast<int64_t>(c10::elementSize(collective.type));
      return at::from_blob(memory, {count}, collective.type);
    };
    const int64_t output_at = collective.kind == kScatterSum ? begin : at;
    char* room = target == rank_ ? post(target).output + output_at : scratch(0);
    at::Tensor sum = as_tensor(room);
    at::Tensor so_far = as_tensor(fetch(target, post(target).input + at, bytes, room));
    for (int source = 0; source < size_; ++source) {
      if (source == target) continue;
      const at::Tensor next = as_tensor(fetch(source, post(source).input + at, bytes, scratch(1)));
      so_far = collective.kind == kMaximum ? at::maximum_out(sum, so_far, next)
                                           : at::add_out(sum, so_far, next);
    }
    for (int rank = 0; rank < size_; ++rank) {
      if (rank == target || collective.kind != kScatterSum)
        deliver(rank, post(rank).output + output_at, bytes, room);
    }
  }

  c10::intrusive_ptr<Backend> gloo_;
  std::unique_ptr<SharedQueue> board_;
  std::vector<pid_t> processes_;

  std::array<Collective, SharedQueue::kSlots> in_flight_{};
  uint64_t started_ = 0;
};

// [ranks, numbers]
at::Tensor share(c10d::Backend& gloo, const std::vector<int64_t>& own) {
  Tensors table{at::zeros({gloo.getSize(), std::ssize(own)}, at::kLong)};
  table[0][gloo.getRank()].copy_(host_tensor(own));
  gloo.allreduce(table)->wait();
  return table[0];
}

}  // namespace

c10::intrusive_ptr<c10d::Backend> make_shared_memory(const c10::intrusive_ptr<c10d::Backend>& gloo,
                                                     int64_t host) {
  if (share(*gloo, {host}).ne(host).any().item<bool>()) return nullptr;
  enum Column : uint8_t { kProcess, kToken, kTokenAddress, kFile };

  static int64_t token = std::random_device()();
  std::unique_ptr<SharedQueue> board;
  std::string problem;
  const auto attempt = [&](const auto& step) {
    try {
      step();
    } catch (const Error& error) {
      problem = error.what();
    }
  };
  if (gloo->getRank() == 0)
    attempt([&] { board = std::make_unique<SharedQueue>(gloo->getSize()); });
  prctl(PR_SET_PTRACER, getppid());  // under Yama, this lets the launcher's descendants in
  const at::Tensor table = share(
      *gloo, {getpid(), token, reinterpret_cast<intptr_t>(&token), board ? board->file() : -1});

  const auto ranks = table.accessor<int64_t, 2>();
  std::vector<pid_t> processes;
  attempt([&] {
    for (int rank = 0; rank < gloo->getSize(); ++rank) {
      processes.push_back(static_cast<pid_t>(ranks[rank][kProcess]));
      int64_t seen = -1;
      if (!copy_between(process_vm_readv, processes.back(), &seen,
                        std::bit_cast<void*>(ranks[rank][kTokenAddress]), sizeof(seen)))
        fail("process_vm_readv: {}", std::strerror(errno));
      if (seen != ranks[rank][kToken]) fail("process {} is not that rank", processes.back());
    }
    if (gloo->getRank() > 0)
      board = std::make_unique<SharedQueue>(gloo->getSize(), processes[0], ranks[0][kFile]);
  });
  if (share(*gloo, {problem.empty() ? 0 : 1}).any().item<bool>()) {
    spdlog::warn(
        "the ranks cannot reach each other's memory ({}), so they use sockets, which is slower; "
        "run.shared_memory=false chooses that",
        problem.empty() ? "see the other ranks' logs" : problem);
    return nullptr;
  }
  return c10::make_intrusive<SharedMemory>(gloo, std::move(board), std::move(processes));
}

}  // namespace runtime
