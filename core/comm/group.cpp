#include "comm/group.h"

#include <ATen/ops/add.h>
#include <ATen/ops/empty.h>

#include "base/error.h"
#include "base/text.h"
#include "comm/backends.h"
#include "comm/journal.h"
#include "device/device.h"
#include "device/dtype.h"
#include "report/events.h"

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

Value list_of(const std::vector<int>& ranks) {
  Value value;
  Value::List& list = value.held.emplace<Value::List>(ranks.size());
  for (size_t i = 0; i < ranks.size(); ++i) list[i].held = int64_t{ranks[i]};
  return value;
}

at::Tensor part_of(const at::Tensor& whole, int index, int parts) {
  const int64_t size = whole.numel() / parts;
  return whole.view(-1).narrow(0, index * size, size);
}

}  // namespace

Group::Group(c10::intrusive_ptr<c10d::Backend> backend, std::vector<int> ranks, int own_rank,
             std::string channel)
    : backend_(std::move(backend)),
      ranks_(std::move(ranks)),
      channel_(std::move(channel)),
      description_(describe_ranks(ranks_)),
      rank_(own_rank),
      size_(static_cast<int>(ranks_.size())) {}

Group::~Group() {
  if (backend_) backend_->shutdown();
}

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

Work Group::logged(const char* operation, const at::Tensor& tensor, int peer,
                   const std::function<Work()>& start) const {
  if (size_ == 1) return start();
  static int64_t started = 0;
  const int64_t id = ++started;
  if (logs_events()) {
    log_event("start", {{"id", {id}},
                        {"operation", {operation}},
                        {"group", list_of(ranks_)},
                        {"channel", {channel_}},
                        {"peer", {int64_t{peer < 0 ? -1 : ranks_[peer]}}},
                        {"type", {to_config(tensor.scalar_type())}},
                        {"bytes", {static_cast<int64_t>(tensor.nbytes())}}});
  }
  const std::string line =
      journal().begin(peer < 0 ? fmt::format("{} among {}", operation, description_)
                               : fmt::format("{} with rank {}", operation, ranks_[peer]));
  Work work;
  journal().wait(line, [&] { work = start(); });  // NCCL connects at first use, and blocks
  return {[work, line, id]() mutable {
    journal().wait(line, [&] { work.wait(); });
    log_event("wait", {{"id", {id}}});
  }};
}

Work Group::all_reduce(const at::Tensor& tensor, int32_t reduction) {
  check_dense("all_reduce", tensor);
  return logged("all_reduce", tensor, -1, [&] {
    if (!backend_ || tensor.numel() == 0) return Work();
    c10d::AllreduceOptions options;
    options.reduceOp = reduction == RT_MAX ? c10d::ReduceOp::MAX : c10d::ReduceOp::SUM;
    Tensors tensors{tensor.detach()};
    return waiting_for({backend_->allreduce(tensors, options)});
  });
}

Work Group::all_gather(const at::Tensor& whole, const at::Tensor& part) {
  check_parts("all_gather", whole, part);
  return logged("all_gather", whole, -1, [&] {
    return part.numel() > 0 ? start_all_gather(whole.detach().view(-1), part.detach().view(-1))
                            : Work();
  });
}

Work Group::start_all_gather(at::Tensor whole, at::Tensor part) {
  if (backend_ && whole.is_cuda()) return waiting_for({backend_->_allgather_base(whole, part)});
  const at::Tensor own = part_of(whole, rank_, size_);
  if (own.data_ptr() != part.data_ptr()) own.copy_(part);
  return exchange([&](int /*peer*/) { return part; },
                  [&](int peer) { return part_of(whole, peer, size_); });
}

Work Group::reduce_scatter(const at::Tensor& part, const at::Tensor& whole) {
  check_parts("reduce_scatter", whole, part);
  return logged("reduce_scatter", whole, -1, [&] {
    return part.numel() > 0 ? start_reduce_scatter(part.detach().view(-1), whole.detach().view(-1))
                            : Work();
  });
}

at::Tensor Group::take_scratch(int64_t bytes) {
  std::ranges::sort(scratch_, {}, &at::Tensor::numel);
  const auto fitting = std::ranges::lower_bound(scratch_, bytes, {}, &at::Tensor::numel);
  if (fitting == scratch_.end()) {
    if (!scratch_.empty()) scratch_.pop_back();  // outgrown
    return at::empty({bytes}, at::kByte);
  }
  at::Tensor taken = std::move(*fitting);
  scratch_.erase(fitting);
  return taken;
}

Work Group::start_reduce_scatter(at::Tensor part, at::Tensor whole) {
  if (backend_ && whole.is_cuda())
    return waiting_for({backend_->_reduce_scatter_base(part, whole)});
  const at::Tensor own = part_of(whole, rank_, size_);
  if (size_ == 1) {
    if (own.data_ptr() != part.data_ptr()) part.copy_(own);
    return {};
  }
  const auto bytes = static_cast<int64_t>(part.nbytes()) * (size_ - 1);
  const at::Tensor scratch = take_scratch(bytes);
  const Tensors received = scratch.narrow(0, 0, bytes).view(part.scalar_type()).chunk(size_ - 1);
  Work transfers = exchange([&](int peer) { return part_of(whole, peer, size_); },
                            [&](int peer) { return received[peer - (peer > rank_ ? 1 : 0)]; });
  return {[this, transfers, scratch, received, part, own]() mutable {
    transfers.wait();
    at::add_out(part, own, received.front());
    for (size_t i = 1; i < received.size(); ++i) part.add_(received[i]);
    scratch_.push_back(scratch);
  }};
}

void Group::check_peer(const char* operation, const at::Tensor& tensor, int peer) const {
  check_dense(operation, tensor);
  if (peer < 0 || peer >= size_ || peer == rank_) {
    fail("{}: got the peer {}, expected another of the group's {} ranks", operation, peer, size_);
  }
}

// Transfers between two ranks arrive in order, so they all share the tag 0.
Work Group::send(const at::Tensor& tensor, int peer) {
  check_peer("send", tensor, peer);
  return logged("send", tensor, peer, [&] {
    Tensors tensors{tensor.detach()};
    return tensor.numel() > 0 ? waiting_for({backend_->send(tensors, peer, 0)}) : Work();
  });
}

Work Group::receive(const at::Tensor& tensor, int peer) {
  check_peer("receive", tensor, peer);
  return logged("receive", tensor, peer, [&] {
    Tensors tensors{tensor.detach()};
    return tensor.numel() > 0 ? waiting_for({backend_->recv(tensors, peer, 0)}) : Work();
  });
}

}  // namespace runtime
