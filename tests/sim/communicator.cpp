#include "communicator.h"

#include <ATen/core/LegacyTypeDispatch.h>
#include <ATen/ops/empty.h>

#include <cstring>

#include "base/text.h"
#include "rules.h"
#include "steps.h"
#include "tensors.h"

namespace runtime::sim {
namespace {

// The signature, a zero, and the tensor's bytes.
std::vector<uint8_t> pack(const std::string& signature, const at::Tensor& data) {
  std::vector<uint8_t> message(signature.c_str(), signature.c_str() + signature.size() + 1);
  if (!data.defined()) return message;
  const auto* bytes = static_cast<const uint8_t*>(data.const_data_ptr());
  message.insert(message.end(), bytes, bytes + data.nbytes());
  return message;
}

at::Tensor unpack(std::span<const uint8_t> bytes, c10::ScalarType type) {
  at::Tensor data = at::empty({static_cast<int64_t>(bytes.size() / c10::elementSize(type))}, type);
  if (!bytes.empty()) std::memcpy(data.data_ptr(), bytes.data(), bytes.size());
  return data;
}

void deliver(std::span<const uint8_t> bytes, const at::Tensor& output, const std::string& which) {
  if (bytes.size() != output.nbytes()) {
    violate(Rule::kDeadlock, "in {}, a rank sends {} bytes where this one expects {}", which,
            bytes.size(), output.nbytes());
  }
  if (!bytes.empty()) std::memcpy(host_view(output).data_ptr(), bytes.data(), bytes.size());
}

bool overlap(const at::Tensor& a, const at::Tensor& b) {
  if (!a.defined() || !b.defined()) return false;
  const auto *first = static_cast<const char*>(a.const_data_ptr()),
             *second = static_cast<const char*>(b.const_data_ptr());
  return first < second + b.nbytes() && second < first + a.nbytes();
}

}  // namespace

Communicator::Communicator(Mailbox mailbox, std::string key, std::vector<int> members, int own_rank)
    : mailbox_(std::move(mailbox)),
      key_(std::move(key)),
      description_(fmt::format("communicator {} of {}", key_, describe_ranks(members))),
      members_(std::move(members)),
      own_rank_(own_rank),
      stream_(new_stream("the stream of " + description_)) {}

Communicator::Started Communicator::start(Operation operation) {
  if (started_ == 0) {
    if (is_in_step()) {
      violate(Rule::kLateConnection,
              "`{}` is the first use of {}. NCCL allocates then, and within a step memory may be "
              "full, so use it once during set-up",
              operation.name, description_);
    }
    meet("the connection at first use");
  }
  // The input is sent now, so an earlier operation that writes it must have its result first.
  int64_t last_writer = 0;
  for (const Queued& queued : queue_) {
    if (overlap(queued.operation.output, operation.input)) last_writer = queued.number;
  }
  finish(last_writer);
  ++counts().collectives;
  counts().bytes_in_collectives +=
      static_cast<int64_t>(std::max(operation.input.defined() ? operation.input.nbytes() : 0,
                                    operation.output.defined() ? operation.output.nbytes() : 0));
  make_stream_wait(stream_, clock_of(current_stream()));
  const Tick tick = enqueue(stream_);
  if (operation.input.defined()) use_tensor(operation.input, {operation.name, tick, false});
  if (operation.output.defined()) use_tensor(operation.output, {operation.name, tick, true});
  for (const at::Tensor& input : operation.inputs) {
    counts().bytes_in_collectives += static_cast<int64_t>(input.nbytes());
    use_tensor(input, {operation.name, tick, false});
  }
  for (const at::Tensor& output : operation.outputs)
    use_tensor(output, {operation.name, tick, true});
  return enqueue_operation(std::move(operation));
}

void Communicator::meet(std::string_view purpose) {
  finish(enqueue_operation({purpose, std::string(purpose), std::string(purpose)}).number);
}

void Communicator::close() {
  if (started_ > 0) meet("the shutdown");
}

Communicator::Started Communicator::enqueue_operation(Operation operation) {
  const at::AutoDispatchBelowADInplaceOrView below_autograd;
  const int64_t number = ++started_;
  at::Tensor own_share;
  for (int64_t i = 0; i < std::ssize(members_); ++i) {
    at::Tensor share =
        operation.input.defined() ? host_view(operation.input).view(-1) : at::Tensor();
    if (operation.scatters) share = share.view({std::ssize(members_), -1})[i];
    if (!operation.inputs.empty() && operation.inputs[i].numel() > 0)
      share = host_view(operation.inputs[i]);
    if (members_[i] != own_rank_) {
      mailbox_.post(subject(number), members_[i], pack(operation.signature, share));
    } else if (share.defined() && (operation.output.defined() || !operation.outputs.empty())) {
      own_share = share.clone();
    }
  }
  queue_.push_back({number, std::move(operation), own_share});
  return {number, clock_of(stream_)};
}

void Communicator::finish(int64_t number) {
  while (!queue_.empty() && queue_.front().number <= number) finish_oldest();
}

void Communicator::finish_oldest() {
  const at::AutoDispatchBelowADInplaceOrView below_autograd;
  const auto& [number, operation, own_share] = queue_.front();
  const std::string which = fmt::format("operation {} of {}", number - 1, description_);
  std::vector<at::Tensor> given;
  for (const int member : members_) {
    if (member == own_rank_) {
      if (own_share.defined()) given.push_back(own_share);
      if (own_share.defined() && !operation.outputs.empty())
        host_view(operation.outputs[std::ranges::find(members_, member) - members_.begin()])
            .copy_(own_share);
      continue;
    }
    const std::vector<uint8_t> message =
        mailbox_.take(subject(number), member, fmt::format("{} ({})", operation.signature, which));
    const std::string_view signature(reinterpret_cast<const char*>(message.data()));
    if (signature != operation.peers_signature) {
      violate(Rule::kDeadlock,
              "{} is {} on rank {}, but {} on rank {}. NCCL pairs a communicator's operations by "
              "their order and buffers no send, so start them in one order",
              which, operation.signature, own_rank_, signature, member);
    }
    if (!operation.outputs.empty()) {
      deliver(std::span(message).subspan(signature.size() + 1),
              operation.outputs[std::ranges::find(members_, member) - members_.begin()], which);
    }
    if (!operation.output.defined()) continue;
    given.push_back(
        unpack(std::span(message).subspan(signature.size() + 1), operation.output.scalar_type()));
  }
  if (operation.output.defined()) operation.combine(host_view(operation.output).view(-1), given);
  queue_.pop_front();
}

std::string Communicator::subject(int64_t number) const {
  return fmt::format("{}/{}", key_, number);
}

}  // namespace runtime::sim
