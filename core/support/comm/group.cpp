#include "comm/group.h"

#include <ATen/ops/add.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/zeros.h>

#include <numeric>

#include "base/constants.h"
#include "base/error.h"
#include "base/text.h"
#include "comm/backends/backends.h"
#include "comm/backends/pending.h"
#include "comm/dry_transfers.h"
#include "comm/watchdog/flight_recorder.h"
#include "device/side_stream.h"

#include "device/device.h"
#include "device/dtype.h"
#include "device/span.h"
#include "telemetry/event_log.h"

namespace runtime {
namespace {

void check_reducible(const char* collective, const at::Tensor& tensor) {
  if (nccl_lacks(tensor.scalar_type()))
    fail("{}: NCCL has no type {}; convert the tensor to int32 or int64", collective,
         c10::toString(tensor.scalar_type()));
}

int64_t total_bytes(const Tensors& tensors) {
  int64_t bytes = 0;
  for (const at::Tensor& tensor : tensors) bytes += static_cast<int64_t>(tensor.nbytes());
  return bytes;
}

// Lists travel as bytes, since a rank with nothing to send or receive knows no type.
Tensors as_bytes(const Tensors& tensors, const Device& device) {
  Tensors flat;
  for (const at::Tensor& tensor : tensors) {
    flat.push_back(tensor.defined() && tensor.numel() > 0
                       ? tensor.detach().view(-1).view(at::kByte)
                       : at::empty({0}, device.options(at::kByte)));
  }
  return flat;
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

Group::Group(c10::intrusive_ptr<c10d::Backend> backend, bool is_gloo, std::vector<int> ranks,
             int own_rank, std::string channel, const Device& device, FlightRecorder& recorder)
    : device_(device),
      recorder_(recorder),
      backend_(std::move(backend)),
      has_native_gathers_(backend_ && !is_gloo),
      ranks_(std::move(ranks)),
      channel_(std::move(channel)),
      description_(describe_ranks(ranks_)),
      rank_(own_rank),
      size_(static_cast<int>(ranks_.size())) {}

Group::~Group() {
  if (backend_) backend_->shutdown();
}

void Group::check_dense(const char* collective, const at::Tensor& tensor) const {
  if (!tensor.is_contiguous() || tensor.device() != device_.place) {
    fail("{}: expected contiguous tensors on the run's device", collective);
  }
}

void Group::check_parts(const char* collective, const at::Tensor& whole,
                        const at::Tensor& part) const {
  check_dense(collective, whole);
  if (!part.is_contiguous()) check_dense(collective, part);
  if (whole.numel() != part.numel() * size_ || whole.scalar_type() != part.scalar_type()) {
    fail(
        "{}: the full tensor has {} elements, expected {} shards of {} elements with the same "
        "dtype",
        collective, whole.numel(), size_, part.numel());
  }
}

// Gloo's all-gather and reduce-scatter make staging copies, which point-to-point transfers avoid.
Work Group::exchange(const PeerTensor& outgoing, const PeerTensor& incoming) {
  const int tag = exchanges_ = exchanges_ % (1 << 30) + 1;
  std::vector<Pending> pending;
  for (int distance = 1; distance < size_; ++distance) {
    const int source = (rank_ + size_ - distance) % size_, target = (rank_ + distance) % size_;
    Tensors received{incoming(source)}, sent{outgoing(target)};
    if (received[0].numel() > 0) pending.push_back(backend_->recv(received, source, tag));
    if (sent[0].numel() > 0) pending.push_back(backend_->send(sent, target, tag));
  }
  return waiting_for(std::move(pending));
}

Work Group::logged(const Operation& operation, const std::function<Work()>& start) const {
  const auto& [name, peer, type, bytes] = operation;
  if (device_.is_dry()) return dry::transfer({name, ranks_, rank_, peer, channel_, bytes});
  static int64_t started = 0;
  const int64_t id = ++started;
  if (logs_events()) {
    log_event("start", {{"id", {id}},
                        {"operation", {name}},
                        {"group", list_of(ranks_)},
                        {"channel", {channel_}},
                        {"peer", {int64_t{peer < 0 ? -1 : ranks_[peer]}}},
                        {"type", {type}},
                        {"bytes", {bytes}}});
  }
  const std::string line =
      recorder_.begin(peer < 0 ? fmt::format("{} among {}", name, description_)
                               : fmt::format("{} with rank {}", name, ranks_[peer]));
  Work work;
  const Span span(name, "among", description_);
  // Starting can block the thread, since NCCL connects at first use. It never blocks the stream.
  recorder_.wait(line, [&] { work = start(); }, /*includes_device=*/false);
  return {[work, line, id, name = operation.name, &recorder = recorder_]() mutable {
    const Span waiting("wait for", name);
    recorder.wait(line, [&] { work.wait(); });
    log_event("wait", {{"id", {id}}});
  }};
}

Work Group::logged(const char* operation, const at::Tensor& output, const at::Tensor& input,
                   int peer, const Starter& start) const {
  const auto checked = [&] { return start_checked(operation, output, input, start); };
  if (size_ == 1) return checked();
  const bool input_is_larger =
      !output.defined() || (input.defined() && input.numel() > output.numel());
  const at::Tensor& tensor = input_is_larger ? input : output;
  if (device_.is_dry() && peer >= 0)
    dry::pass_values({operation, ranks_, rank_, peer, channel_}, tensor);
  return logged({operation, peer, to_config(tensor.scalar_type()), total_bytes({tensor})}, checked);
}

Work Group::all_reduce(const at::Tensor& tensor, int32_t reduction) {
  check_dense("all_reduce", tensor);
  check_reducible("all_reduce", tensor);
  check_constant(reduction, RT_MAX, "all_reduce: the reduction");
  return logged("all_reduce", tensor, tensor, -1, [&](const at::Tensor& sum, const auto& /*same*/) {
    if (!backend_ || sum.numel() == 0) return Work();
    c10d::AllreduceOptions options;
    options.reduceOp = reduction == RT_MAX ? c10d::ReduceOp::MAX : c10d::ReduceOp::SUM;
    Tensors tensors{sum.detach()};
    return waiting_for({backend_->allreduce(tensors, options)});
  });
}

Work Group::all_gather(const at::Tensor& whole, const at::Tensor& part) {
  check_parts("all_gather", whole, part);
  return logged("all_gather", whole, part, -1, [&](const at::Tensor& to, const at::Tensor& from) {
    const auto start = [&] { return start_all_gather(transferable(to), transferable(from)); };
    if (from.numel() == 0) return Work();
    // NCCL synchronises with the current stream. On the side stream, neither the copy nor the
    // all-gather blocks compute.
    return from.device() != to.device() ? start_on_side_stream(SideStream::kToDevice, start)
                                        : start();
  });
}

Work Group::start_all_gather(at::Tensor whole, const at::Tensor& part) {
  at::Tensor own =
      has_native_gathers_ && part.device() == whole.device() ? part : part_of(whole, rank_, size_);
  if (own.data_ptr() != part.data_ptr()) own.copy_(part, /*non_blocking=*/true);
  if (has_native_gathers_) return waiting_for({backend_->_allgather_base(whole, own)});
  return exchange([&](int /*peer*/) { return part; },
                  [&](int peer) { return part_of(whole, peer, size_); });
}

Work Group::reduce_scatter(const at::Tensor& part, const at::Tensor& whole) {
  check_parts("reduce_scatter", whole, part);
  check_dense("reduce_scatter", part);
  check_reducible("reduce_scatter", part);
  return logged(
      "reduce_scatter", part, whole, -1, [&](const at::Tensor& to, const at::Tensor& from) {
        return to.numel() > 0 ? start_reduce_scatter(to.detach().view(-1), from.detach().view(-1))
                              : Work();
      });
}

at::Tensor Group::allocate(int64_t count, c10::ScalarType type) {
  const at::TensorOptions options = device_.options(type);
  if (!backend_ || device_.place.is_cpu() || count == 0) return at::zeros({count}, options);
  if (!backend_->supportsTensorAlloc(device_.place.index())) {
    refuse(
        "a strategy wants to register its buffers with NCCL, but LibTorch does that only on GPUs "
        "with NVLink multicast; turn that option off");
  }
  all_reduce(at::zeros({1}, options)).wait();  // registering needs the connection
  return backend_->allocateTensor(count, options).zero_();
}

at::Tensor Group::take_scratch(int64_t bytes) {
  std::ranges::sort(scratch_, {}, &at::Tensor::numel);
  const auto fitting = std::ranges::lower_bound(scratch_, bytes, {}, &at::Tensor::numel);
  if (fitting == scratch_.end()) {
    if (!scratch_.empty()) scratch_.pop_back();  // the largest one is too small
    return at::empty({bytes}, at::kByte);
  }
  at::Tensor taken = std::move(*fitting);
  scratch_.erase(fitting);
  return taken;
}

Work Group::start_reduce_scatter(at::Tensor part, at::Tensor whole) {
  if (has_native_gathers_) return waiting_for({backend_->_reduce_scatter_base(part, whole)});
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

Work Group::all_to_all(const Tensors& outputs, const Tensors& inputs) {
  if (outputs[rank_].defined() || inputs[rank_].defined())
    fail("all_to_all: got a tensor for this rank itself, expected none; copy that part instead");
  for (const Tensors* list : {&outputs, &inputs}) {
    for (const at::Tensor& tensor : *list) {
      if (tensor.defined()) check_dense("all_to_all", tensor);
    }
  }
  if (size_ == 1) return {};
  const Tensors targets = as_bytes(outputs, device_), sources = as_bytes(inputs, device_);
  return logged({"all_to_all", -1, "list", total_bytes(sources)}, [&] {
    return start_checked("all_to_all", targets, sources,
                         ListStarter(std::bind_front(&Group::start_all_to_all, this)));
  });
}

Work Group::start_all_to_all(Tensors outputs, Tensors inputs) {
  if (has_native_gathers_) return waiting_for({backend_->alltoall(outputs, inputs)});
  return exchange([&](int peer) { return inputs[peer]; }, [&](int peer) { return outputs[peer]; });
}

Work Group::all_to_all_rows(const at::Tensor& output, std::vector<int64_t> output_counts,
                            const at::Tensor& input, std::vector<int64_t> input_counts) {
  for (const auto& [rows, counts] : {std::tie(output, output_counts), {input, input_counts}}) {
    check_dense("all_to_all_rows", rows);
    if (rows.dim() == 0 || std::ranges::min(counts) < 0 ||
        std::reduce(counts.begin(), counts.end()) != rows.size(0))
      fail(
          "all_to_all_rows: got the counts {} for the shape {}, expected them to add up to its "
          "rows",
          counts, rows.sizes().vec());
  }
  if (output.dtype() != input.dtype() || output.sizes().slice(1) != input.sizes().slice(1) ||
      output_counts[rank_] != input_counts[rank_])
    fail(
        "all_to_all_rows: expected rows of one type and shape, and one count for this rank itself");
  const auto start = [&](const at::Tensor& filled, const at::Tensor& sent) {
    at::Tensor to = filled.detach(), from = sent.detach();
    if (backend_ && device_.place.is_cuda())
      return waiting_for({backend_->alltoall_base(to, from, output_counts, input_counts)});
    Tensors targets = to.split_with_sizes(output_counts);
    Tensors sources = from.split_with_sizes(input_counts);
    std::exchange(targets[rank_], {}).copy_(std::exchange(sources[rank_], {}));
    return backend_ ? start_all_to_all(as_bytes(targets, device_), as_bytes(sources, device_))
                    : Work();
  };
  const auto checked = [&] { return start_checked("all_to_all_rows", output, input, start); };
  if (size_ == 1) return checked();
  const int64_t bytes = (input.size(0) - input_counts[rank_]) * input.element_size() *
                        c10::multiply_integers(input.sizes().slice(1));
  return logged({"all_to_all", -1, "list", bytes}, checked);
}

void Group::check_peer(const char* operation, int peer) const {
  if (peer < 0 || peer >= size_ || peer == rank_) {
    fail("{}: got peer {}, expected one of the group's {} ranks other than this one", operation,
         peer, size_);
  }
}

Work Group::send(const at::Tensor& tensor, int peer) {
  check_dense("send", tensor);
  check_peer("send", peer);
  return logged("send", {}, tensor, peer, [&](const auto& /*none*/, const at::Tensor& sent) {
    return waiting_for(start_sending(*backend_, {sent}, peer));
  });
}

Work Group::receive(const at::Tensor& tensor, int peer) {
  check_dense("receive", tensor);
  check_peer("receive", peer);
  return logged("receive", tensor, {}, peer, [&](const at::Tensor& filled, const auto& /*none*/) {
    return waiting_for(start_receiving(*backend_, {filled}, peer));
  });
}

void Group::carry_messages(c10::intrusive_ptr<c10d::Backend> on_cpu) {
  messenger_ = std::make_unique<Messenger>(backend_, std::move(on_cpu), device_);
}

Messenger& Group::messenger() const {
  if (!messenger_) fail("got a group from layout_group, expected one from message_group");
  return *messenger_;
}

Work Group::send_message(const Message& message, int peer) {
  for (const at::Tensor& tensor : message.tensors) check_dense("send_message", tensor);
  check_peer("send_message", peer);
  const at::Tensor header = messenger().header_of(message);
  if (device_.is_dry()) dry::post({"send", ranks_, rank_, peer, channel_}, header);
  return logged({"send", peer, "list", total_bytes(message.tensors)}, [&] {
    return start_checked("send_message", Tensors(), message.tensors,
                         [&](const Tensors& /*none*/, const Tensors& sent) {
                           return messenger().send(header, sent, peer);
                         });
  });
}

Work Group::receive_message(const std::shared_ptr<Message>& message, int count, int peer) {
  check_peer("receive_message", peer);
  Messenger& carrier = messenger();
  if (device_.is_dry())
    *message = carrier.allocate(dry::collect({"receive", ranks_, rank_, peer, channel_}));
  return logged({"receive", peer, "list", 0},
                [&] { return carrier.receive(message, count, peer); });
}

}  // namespace runtime
