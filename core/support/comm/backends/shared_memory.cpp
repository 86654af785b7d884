// Collectives among the CPU ranks of one node. They read and write each other's tensors directly,
// so a byte is copied once, and by a rank that would otherwise wait.
#include <ATen/ops/add.h>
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

// One task covers this many bytes, so that two inputs and their sum fit in the L2 cache.
constexpr int64_t kChunkBytes = 256 << 10;

enum Kind : uint8_t { kAllGather, kReduceScatter, kAllReduceSum, kAllReduceMax, kAllToAll };

// An all-to-all publishes a table of these for its inputs, and one for its outputs.
struct Region {
  char* address;
  int64_t bytes;
};

// All groups share two scratch chunks, since only the training thread waits for collectives. They
// are no tensors, because timing decides which rank needs them, and its peak memory would vary.
char* scratch(int which) {
  alignas(64) static std::array<std::array<char, kChunkBytes>, 2> chunks;
  return chunks.at(which).data();
}

bool copy_between(decltype(process_vm_readv)* call, pid_t process, void* own, void* other,
                  int64_t bytes) {
  const iovec here{own, static_cast<size_t>(bytes)}, there{other, static_cast<size_t>(bytes)};
  return call(process, &here, 1, &there, 1, 0) == bytes;
}

class SharedMemory : public c10d::Backend {
 public:
  SharedMemory(c10::intrusive_ptr<Backend> gloo, std::unique_ptr<SharedQueue> queue,
               std::vector<pid_t> processes)
      : Backend(gloo->getRank(), gloo->getSize()),
        gloo_(std::move(gloo)),
        queue_(std::move(queue)),
        processes_(std::move(processes)) {}

  using Pending = c10::intrusive_ptr<c10d::Work>;

  Pending allreduce(Tensors& tensors, const c10d::AllreduceOptions& options) override {
    const at::Tensor& all = tensors.at(0);
    return start(options.reduceOp == c10d::ReduceOp::MAX ? kAllReduceMax : kAllReduceSum, all, all,
                 (all.numel() + size_ - 1) / size_);
  }
  Pending _allgather_base(at::Tensor& whole, at::Tensor& part,
                          const c10d::AllgatherOptions& /*options*/) override {
    return start(kAllGather, whole, part, part.numel());
  }
  Pending _reduce_scatter_base(at::Tensor& part, at::Tensor& whole,
                               const c10d::ReduceScatterOptions& /*options*/) override {
    return start(kReduceScatter, part, whole, part.numel());
  }
  Pending alltoall(Tensors& outputs, Tensors& inputs,
                   const c10d::AllToAllOptions& /*options*/) override {
    Tensors kept;
    const auto table_of = [&](const Tensors& tensors) {
      std::vector<int64_t> regions;
      for (const at::Tensor& tensor : tensors) {
        regions.push_back(reinterpret_cast<intptr_t>(kept.emplace_back(tensor).data_ptr()));
        regions.push_back(static_cast<int64_t>(tensor.nbytes()));
      }
      return host_tensor(regions);
    };
    const at::Tensor to = table_of(outputs), from = table_of(inputs);
    return start(kAllToAll, to, from, 0, kept);
  }
  Pending send(Tensors& tensors, int peer, int tag) override {
    return gloo_->send(tensors, peer, tag);
  }
  Pending recv(Tensors& tensors, int peer, int tag) override {
    return gloo_->recv(tensors, peer, tag);
  }
  void shutdown() override { gloo_->shutdown(); }

 private:
  // Each rank's shard has `shard_bytes`, except that the last one of an all-reduce may be shorter.
  struct Collective {
    uint64_t number;
    Kind kind;
    c10::ScalarType type;
    int64_t shard_bytes, input_bytes;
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

  Pending start(Kind kind, const at::Tensor& output, const at::Tensor& input, int64_t count,
                Tensors kept = {}) {
    Collective& slot = in_flight_[++started_ % SharedQueue::kSlots];
    if (slot.number > 0) complete(slot);
    slot = {started_, kind, input.scalar_type(), count * input.element_size(),
            static_cast<int64_t>(input.nbytes())};
    queue_->submit(started_, rank_,
                   {kind + 256 * static_cast<int64_t>(slot.type), slot.input_bytes,
                    static_cast<char*>(input.data_ptr()), static_cast<char*>(output.data_ptr())});
    kept.insert(kept.end(), {output, input});
    return c10::make_intrusive<Waiter>(*this, slot, std::move(kept));
  }

  void complete(const Collective& collective) {
    const bool is_by_source = collective.kind == kAllToAll;
    const int64_t chunks =
        is_by_source ? size_ - 1 : (collective.shard_bytes + kChunkBytes - 1) / kChunkBytes;
    queue_->complete(collective.number, chunks, rank_, [&](SharedQueue::Task task) {
      check_agreement(collective.number);
      if (is_by_source)
        return move(collective, task.rank, (task.rank + 1 + static_cast<int>(task.chunk)) % size_);
      const int64_t begin = static_cast<int64_t>(task.chunk) * kChunkBytes;
      const int64_t bytes = std::min(kChunkBytes, collective.shard_bytes - begin);
      (this->*(collective.kind == kAllGather ? &SharedMemory::gather : &SharedMemory::reduce))(
          collective, task.rank, begin, bytes);
    });
  }

  // Without this check, a rank could write past the end of another rank's tensor.
  void check_agreement(uint64_t number) const {
    const SharedQueue::Request& own = queue_->request_of(number, rank_);
    for (int rank = 0; rank < size_; ++rank) {
      const SharedQueue::Request& other = queue_->request_of(number, rank);
      if (other.kind == own.kind && other.bytes == own.bytes) continue;
      fail(
          "the ranks disagree on a collective, of {} bytes here and {} on the group's rank {}; run "
          "`runtime verify` on this layout",
          own.bytes, other.bytes, rank);
    }
  }

  // Returns a pointer to a rank's bytes. Those of another rank are first copied into `buffer`.
  char* fetch(int rank, char* address, int64_t bytes, char* buffer) const {
    if (rank == rank_) return address;
    if (!copy_between(process_vm_readv, processes_[rank], buffer, address, bytes)) lost(rank);
    return buffer;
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
      char* from = queue_->request_of(collective.number, source).input + begin;
      char* to = queue_->request_of(collective.number, target).output +
                 source * collective.shard_bytes + begin;
      if (source == target && from == to) continue;
      deliver(target, to, bytes, fetch(source, from, bytes, target == rank_ ? to : scratch(0)));
    }
  }

  void move(const Collective& collective, int target, int source) const {
    const auto region = [&](int rank, char* table, int peer) {
      Region found{};
      std::memcpy(&found, fetch(rank, table + peer * sizeof(Region), sizeof(Region), scratch(0)),
                  sizeof(Region));
      return found;
    };
    const Region to = region(target, queue_->request_of(collective.number, target).output, source);
    const Region from = region(source, queue_->request_of(collective.number, source).input, target);
    if (to.bytes != from.bytes) {
      fail("all_to_all: the group's rank {} sends {} bytes to rank {}, which expects {}", source,
           from.bytes, target, to.bytes);
    }
    for (int64_t begin = 0; begin < to.bytes; begin += kChunkBytes) {
      const int64_t bytes = std::min(kChunkBytes, to.bytes - begin);
      char* buffer = target == rank_ ? to.address + begin : scratch(0);
      deliver(target, to.address + begin, bytes,
              fetch(source, from.address + begin, bytes, buffer));
    }
  }

  // The target's values come first whichever rank does the work, so the result is bitwise
  // reproducible.
  void reduce(const Collective& collective, int target, int64_t begin, int64_t bytes) const {
    const int64_t at = target * collective.shard_bytes + begin;
    bytes = std::min(bytes, collective.input_bytes - at);
    if (bytes <= 0) return;
    const auto request = [&](int rank) { return queue_->request_of(collective.number, rank); };
    const auto as_tensor = [&](char* memory) {
      const auto count = bytes / static_cast<int64_t>(c10::elementSize(collective.type));
      return at::from_blob(memory, {count}, collective.type);
    };
    const int64_t output_at = collective.kind == kReduceScatter ? begin : at;
    char* buffer = target == rank_ ? request(target).output + output_at : scratch(0);
    at::Tensor sum = as_tensor(buffer);
    at::Tensor so_far = as_tensor(fetch(target, request(target).input + at, bytes, buffer));
    for (int source = 0; source < size_; ++source) {
      if (source == target) continue;
      const at::Tensor next =
          as_tensor(fetch(source, request(source).input + at, bytes, scratch(1)));
      so_far = collective.kind == kAllReduceMax ? at::maximum_out(sum, so_far, next)
                                                : at::add_out(sum, so_far, next);
    }
    for (int rank = 0; rank < size_; ++rank) {
      if (rank == target || collective.kind != kReduceScatter)
        deliver(rank, request(rank).output + output_at, bytes, buffer);
    }
  }

  c10::intrusive_ptr<Backend> gloo_;
  std::unique_ptr<SharedQueue> queue_;
  std::vector<pid_t> processes_;

  std::array<Collective, SharedQueue::kSlots> in_flight_{};
  uint64_t started_ = 0;
};

// All-gathers `own` into a [ranks, numbers] tensor.
at::Tensor share(c10d::Backend& gloo, const std::vector<int64_t>& own) {
  Tensors table{at::zeros({gloo.getSize(), std::ssize(own)}, at::kLong)};
  table[0][gloo.getRank()].copy_(host_tensor(own));
  gloo.allreduce(table)->wait();
  return table[0];
}

}  // namespace

c10::intrusive_ptr<c10d::Backend> make_shared_memory(const c10::intrusive_ptr<c10d::Backend>& gloo,
                                                     int64_t node) {
  if (share(*gloo, {node}).ne(node).any().item<bool>()) return nullptr;
  enum Column : uint8_t { kProcess, kToken, kTokenAddress, kFile };

  static int64_t token = std::random_device()();
  std::unique_ptr<SharedQueue> queue;
  std::string problem;
  const auto attempt = [&](const auto& step) {
    try {
      step();
    } catch (const Error& error) {
      problem = error.what();
    }
  };
  if (gloo->getRank() == 0)
    attempt([&] { queue = std::make_unique<SharedQueue>(gloo->getSize()); });
  prctl(PR_SET_PTRACER, getppid());  // under Yama, this lets the launcher's descendants in
  const at::Tensor table = share(
      *gloo, {getpid(), token, reinterpret_cast<intptr_t>(&token), queue ? queue->file() : -1});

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
      queue = std::make_unique<SharedQueue>(gloo->getSize(), processes[0], ranks[0][kFile]);
  });
  if (share(*gloo, {problem.empty() ? 0 : 1}).any().item<bool>()) {
    spdlog::warn(
        "the ranks cannot reach each other's memory ({}), so they use sockets, which is slower; "
        "set run.shared_memory=false to silence this warning",
        problem.empty() ? "see the other ranks' logs" : problem);
    return nullptr;
  }
  return c10::make_intrusive<SharedMemory>(gloo, std::move(queue), std::move(processes));
}

}  // namespace runtime
