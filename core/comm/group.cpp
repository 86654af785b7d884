#include "comm/group.h"

#include <ATen/ops/add.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/zeros.h>
#include <torch/csrc/distributed/c10d/PrefixStore.hpp>
#include <torch/csrc/distributed/c10d/TCPStore.hpp>

#include "base/error.h"
#include "base/random.h"
#include "comm/backends.h"
#include "device/device.h"

namespace runtime {
namespace {

using Pending = c10::intrusive_ptr<c10d::Work>;

Work waiting_for(std::vector<Pending> pending) {
  return {[pending = std::move(pending)] {
    for (const Pending& work : pending) work->wait();
  }};
}

void check_dense(const char* collective, const at::Tensor& tensor) {
  if (!tensor.is_contiguous() || tensor.device() != device().place) {
    fail("{}: expected dense tensors on the run's device", collective);
  }
}

at::Tensor part_of(const at::Tensor& whole, int index, int parts) {
  const int64_t size = whole.numel() / parts;
  return whole.view(-1).narrow(0, index * size, size);
}

}  // namespace

Group::Group(c10::intrusive_ptr<c10d::Backend> backend, int rank, int size)
    : backend_(std::move(backend)), rank_(rank), size_(size) {}

Group::~Group() = default;

void Group::check_parts(const char* collective, const at::Tensor& whole,
                        const at::Tensor& part) const {
  check_dense(collective, whole);
  check_dense(collective, part);
  if (whole.numel() != part.numel() * size_ || whole.scalar_type() != part.scalar_type()) {
    fail("{}: the whole has {} elements, expected {} parts of {}, of one type", collective,
         whole.numel(), size_, part.numel());
  }
}

// Gloo's own gather and scatter pass through staging copies; direct transfers do not.
Work Group::exchange(const PeerTensor& outgoing, const PeerTensor& incoming) {
  const int tag = exchanges_ = exchanges_ % (1 << 30) + 1;
  std::vector<Pending> pending;
  for (int distance = 1; distance < size_; ++distance) {
    const int source = (rank_ + size_ - distance) % size_, target = (rank_ + distance) % size_;
    Tensors received{incoming(source)}, sent{outgoing(target)};
    pending.push_back(backend_->recv(received, source, tag));
    pending.push_back(backend_->send(sent, target, tag));
  }
  return waiting_for(std::move(pending));
}

Work Group::all_reduce(const at::Tensor& tensor, int32_t reduction) {
  check_dense("all_reduce", tensor);
  if (!backend_ || tensor.numel() == 0) return {};
  c10d::AllreduceOptions options;
  options.reduceOp = reduction == RT_MAX ? c10d::ReduceOp::MAX : c10d::ReduceOp::SUM;
  Tensors tensors{tensor.detach()};
  return waiting_for({backend_->allreduce(tensors, options)});
}

Work Group::all_gather(const at::Tensor& whole, const at::Tensor& part) {
  check_parts("all_gather", whole, part);
  if (part.numel() == 0) return {};
  at::Tensor output = whole.detach(), input = part.detach().view(-1);
  if (backend_ && whole.is_cuda()) return waiting_for({backend_->_allgather_base(output, input)});
  const at::Tensor own = part_of(output, rank_, size_);
  if (own.data_ptr() != input.data_ptr()) own.copy_(input);
  return exchange([&](int /*peer*/) { return input; },
                  [&](int peer) { return part_of(output, peer, size_); });
}

Work Group::reduce_scatter(const at::Tensor& part, const at::Tensor& whole) {
  check_parts("reduce_scatter", whole, part);
  if (part.numel() == 0) return {};
  at::Tensor output = part.detach().view(-1), input = whole.detach().view(-1);
  if (!backend_) {
    output.copy_(input);
    return {};
  }
  if (whole.is_cuda()) return waiting_for({backend_->_reduce_scatter_base(output, input)});
  Tensors received;
  Work transfers =
      exchange([&](int peer) { return part_of(input, peer, size_); },
               [&](int /*peer*/) {
                 return received.emplace_back(at::empty(output.sizes(), output.options()));
               });
  return {[transfers, received, output, own = part_of(input, rank_, size_)]() mutable {
    transfers.wait();
    at::add_out(output, own, received.front());
    for (size_t i = 1; i < received.size(); ++i) output.add_(received[i]);
  }};
}

Communicator::Communicator(const World& world, const Mesh& mesh, double timeout_seconds)
    : mesh_(mesh), timeout_(static_cast<int64_t>(timeout_seconds * 1000) + 1) {
  if (world.size == 1) return;
  c10d::TCPStoreOptions options;
  options.port = world.store_port;
  options.isServer = world.rank == 0;
  options.waitWorkers = false;
  options.timeout = timeout_;
  options.useLibUV = false;  // not every LibTorch is built with it
  if (options.isServer) options.masterListenFd = world.store_socket;
  store_ = c10::make_intrusive<c10d::TCPStore>("127.0.0.1", options);
}

Communicator::~Communicator() {
  if (std::uncaught_exceptions() == 0) return;
  // After a failure the process is about to end. Closing connections now could block on a
  // collective, and would make the peers fail before this rank has said why.
  for (auto& [ranks, group] : groups_) std::ignore = group.release();
  std::ignore = store_.release();
}

Group& Communicator::along(uint32_t axes) {
  return of(mesh_.ranks_along(axes));
}

Group& Communicator::of(const std::vector<int>& ranks) {
  std::unique_ptr<Group>& group = groups_[ranks];
  if (group) return *group;
  const auto size = static_cast<int>(ranks.size());
  const auto rank = static_cast<int>(std::ranges::find(ranks, mesh_.rank()) - ranks.begin());
  c10::intrusive_ptr<c10d::Backend> backend;
  if (size > 1) {
    const std::string name =
        fmt::format("{:x}", RandomKey(0).child(fmt::format("{}", ranks)).value());
    const Rendezvous rendezvous{c10::make_intrusive<c10d::PrefixStore>(name, store_), name, rank,
                                size, timeout_};
    backend = device().place.is_cuda() ? make_nccl(rendezvous) : make_gloo(rendezvous);
  }
  group = std::make_unique<Group>(backend, rank, size);
  return *group;
}

std::vector<std::string> Communicator::share(const std::string& text) {
  Group& all = along(kAllAxes);
  const at::Tensor longest = to_device(host_tensor(std::vector{std::ssize(text)}));
  all.all_reduce(longest, RT_MAX).wait();
  const int64_t room = longest.item<int64_t>() + 1;  // with a closing zero
  const at::Tensor own = at::zeros({room}, at::kByte);
  std::memcpy(own.data_ptr(), text.data(), text.size());
  at::Tensor gathered = at::empty({all.size() * room}, device().options(at::kByte));
  all.all_gather(gathered, to_device(own)).wait();
  gathered = gathered.cpu();
  std::vector<std::string> texts;
  texts.reserve(all.size());
  for (int i = 0; i < all.size(); ++i) {
    texts.emplace_back(static_cast<const char*>(gathered.const_data_ptr()) + i * room);
  }
  return texts;
}

}  // namespace runtime
