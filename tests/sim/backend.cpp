// Stands in for core/support/comm/backends/nccl.cpp. As in ProcessGroupNCCL, a group has one
// communicator for its collectives, and one for each pair of ranks that send to each other.
#include <ATen/ops/empty.h>

#include "comm/backends/backends.h"
#include "communicator.h"
#include "device/device.h"
#include "gpus.h"
#include "rules.h"
#include "tensors.h"

namespace runtime::sim {
namespace {

using Pending = c10::intrusive_ptr<c10d::Work>;

std::string signature_of(std::string_view name, const at::Tensor& tensor) {
  if (!tensor.is_cuda()) {
    violate(Rule::kMixedDevices,
            "`{}` got {}, expected a tensor on the GPU; move it with to_device", name,
            describe(tensor));
  }
  if (!tensor.is_contiguous()) {
    violate(Rule::kRejectedArguments, "`{}` got {} with the strides {}, expected a dense tensor",
            name, describe(tensor), tensor.strides().vec());
  }
  return fmt::format("{} of {} {}", name, tensor.numel(), c10::toString(tensor.scalar_type()));
}

void sum(const at::Tensor& output, const Tensors& given) {
  output.copy_(given[0]);
  for (const at::Tensor& more : std::span(given).subspan(1)) output.add_(more);
}

void maximum(const at::Tensor& output, const Tensors& given) {
  output.copy_(given[0]);
  for (const at::Tensor& more : std::span(given).subspan(1)) output.copy_(output.maximum(more));
}

void concatenate(const at::Tensor& output, const Tensors& given) {
  const at::Tensor parts = output.view({std::ssize(given), -1});
  for (int64_t i = 0; i < std::ssize(given); ++i) parts[i].copy_(given[i]);
}

// A wait holds back the stream on a GPU, and the thread here. Both deadlock alike, since every
// later operation would start after that stream's work.
class Work final : public c10d::Work {
 public:
  Work(std::shared_ptr<Communicator> communicator, const Operation& operation)
      : communicator_(std::move(communicator)),
        started_(communicator_->start(operation)),
        kept_(operation) {}

  bool wait(std::chrono::milliseconds /*timeout*/) override {
    make_stream_wait(current_stream(), started_.end);
    communicator_->finish(started_.number);
    kept_ = {};
    return true;
  }

 private:
  std::shared_ptr<Communicator> communicator_;
  Communicator::Started started_;
  Operation kept_;
};

class Nccl final : public c10d::Backend {
 public:
  explicit Nccl(const Rendezvous& rendezvous)
      : Backend(rendezvous.rank, rendezvous.size),
        ranks_(rendezvous.world_ranks),
        name_(rendezvous.name),
        mailbox_(rendezvous.store, ranks_[rank_]),
        collectives_(std::make_shared<Communicator>(mailbox_, name_, ranks_, ranks_[rank_])) {}

  Pending allreduce(Tensors& tensors, const c10d::AllreduceOptions& options) override {
    return reduce_into("all_reduce", tensors.at(0), tensors.at(0), options.reduceOp, false);
  }

  Pending _reduce_scatter_base(at::Tensor& part, at::Tensor& whole,
                               const c10d::ReduceScatterOptions& options) override {
    check_parts("reduce_scatter", whole, part);
    return reduce_into("reduce_scatter", part, whole, options.reduceOp, /*scatters=*/true);
  }

  Pending _allgather_base(at::Tensor& whole, at::Tensor& part,
                          const c10d::AllgatherOptions& /*options*/) override {
    check_parts("all_gather", whole, part);
    const std::string signature = signature_of("all_gather", whole);
    return c10::make_intrusive<Work>(collectives_, Operation{"all_gather", signature, signature,
                                                             part, whole, false, concatenate});
  }

  Pending alltoall(Tensors& outputs, Tensors& inputs,
                   const c10d::AllToAllOptions& /*options*/) override {
    for (const Tensors* list : {&outputs, &inputs}) {
      if (std::ssize(*list) != size_)
        violate(Rule::kRejectedArguments, "`all_to_all` got {} tensors, expected {}", list->size(),
                size_);
      for (const at::Tensor& tensor : *list) signature_of("all_to_all", tensor);
    }
    return c10::make_intrusive<Work>(collectives_, Operation{.name = "all_to_all",
                                                             .signature = "all_to_all",
                                                             .peers_signature = "all_to_all",
                                                             .inputs = inputs,
                                                             .outputs = outputs});
  }

  Pending alltoall_base(at::Tensor& output, at::Tensor& input, std::vector<int64_t>& output_counts,
                        std::vector<int64_t>& input_counts,
                        const c10d::AllToAllOptions& options) override {
    Tensors outputs = output.split_with_sizes(output_counts),
            inputs = input.split_with_sizes(input_counts);
    return alltoall(outputs, inputs, options);
  }

  // NCCL has no tags.
  Pending send(Tensors& tensors, int peer, int /*tag*/) override {
    const at::Tensor& sent = tensors.at(0);
    return c10::make_intrusive<Work>(with(peer), Operation{"send", signature_of("send", sent),
                                                           signature_of("receive", sent), sent});
  }

  Pending recv(Tensors& tensors, int peer, int /*tag*/) override {
    const at::Tensor& filled = tensors.at(0);
    return c10::make_intrusive<Work>(with(peer), Operation{"receive",
                                                           signature_of("receive", filled),
                                                           signature_of("send", filled),
                                                           {},
                                                           filled,
                                                           false,
                                                           concatenate});
  }

  // NVLink multicast came with Hopper.
  bool supportsTensorAlloc(c10::DeviceIndex /*gpu*/) override { return gpus().capability >= 90; }

  at::Tensor allocateTensor(long count, at::TensorOptions options) override {
    collectives_->meet("the registration of a buffer");
    return at::empty({count}, options);
  }

  void shutdown() override {
    for (const auto& [peer, pair] : pairs_) pair->close();
    collectives_->close();
  }

 private:
  Pending reduce_into(std::string_view name, const at::Tensor& output, const at::Tensor& input,
                      const c10d::ReduceOp& reduction, bool scatters) {
    const bool is_sum = reduction == c10d::ReduceOp::SUM;
    if (!is_sum && reduction != c10d::ReduceOp::MAX)
      violate(Rule::kRejectedArguments, "`{}`: the simulator has only SUM and MAX", name);
    const std::string signature = signature_of(name, input) + (is_sum ? "" : " by maximum");
    return c10::make_intrusive<Work>(
        collectives_,
        Operation{name, signature, signature, input, output, scatters, is_sum ? sum : maximum});
  }

  // NCCL works in place only where the part is this rank's own stretch of the whole.
  void check_parts(std::string_view name, const at::Tensor& whole, const at::Tensor& part) const {
    const std::string of_whole = signature_of(name, whole), of_part = signature_of(name, part);
    if (whole.numel() != part.numel() * size_ || whole.scalar_type() != part.scalar_type()) {
      violate(Rule::kRejectedArguments, "got the whole as {} and a part as {}, expected {} parts",
              of_whole, of_part, size_);
    }
    const auto bytes = static_cast<int64_t>(part.nbytes());
    const int64_t offset = static_cast<const char*>(part.const_data_ptr()) -
                           static_cast<const char*>(whole.const_data_ptr());
    if (offset <= -bytes || offset >= size_ * bytes || offset == rank_ * bytes) return;
    violate(Rule::kRejectedArguments,
            "`{}` got a part at byte {} of the whole, expected one outside it or at byte {}", name,
            offset, rank_ * bytes);
  }

  std::shared_ptr<Communicator> with(int peer) {
    std::shared_ptr<Communicator>& pair = pairs_[peer];
    if (pair) return pair;
    const auto [low, high] = std::minmax(ranks_.at(rank_), ranks_.at(peer));
    return pair =
               std::make_shared<Communicator>(mailbox_, fmt::format("{}:{}:{}", name_, low, high),
                                              std::vector{low, high}, ranks_[rank_]);
  }

  std::vector<int> ranks_;
  std::string name_;
  Mailbox mailbox_;
  std::shared_ptr<Communicator> collectives_;
  std::map<int, std::shared_ptr<Communicator>> pairs_;
};

}  // namespace
}  // namespace runtime::sim

std::vector<int64_t> runtime::nccl_algorithm_sizes() {
  return {1 << 10};
}

c10::intrusive_ptr<c10d::Backend> runtime::make_nccl(const Rendezvous& rendezvous) {
  return c10::make_intrusive<sim::Nccl>(rendezvous);
}
