#include "comm/dry_transfers.h"

#include <map>

#include "base/error.h"
#include "device/device.h"
#include "device/dry.h"

namespace runtime::dry {
namespace {

// A rank's dry run may be repeated, so messages stay after they have been collected.
struct Mailbox {
  Tensors messages;
  size_t posted = 0, collected = 0;
};

Trace trace;
std::map<Transfer::Route, Mailbox> mailboxes;
bool has_missed = false;

void add_entry(Trace::Kind kind, size_t transfer) {
  if (const double flops = take_flops(); flops > 0)
    trace.entries.push_back({Trace::kCompute, 0, flops});
  if (kind != Trace::kCompute) trace.entries.push_back({kind, transfer});
}

}  // namespace

double Transfer::bytes_sent() const {
  if (operation == "receive") return 0;
  if (peer >= 0 || operation == "all_to_all") return static_cast<double>(bytes);
  // An all-reduce is a reduce-scatter and an all-gather.
  const auto size = static_cast<double>(ranks.size());
  return (operation == "all_reduce" ? 2 : 1) * static_cast<double>(bytes) * (size - 1) / size;
}

Transfer::Route Transfer::route() const {
  return operation == "send" ? Route{channel, ranks[own], ranks[peer]}
                             : Route{channel, ranks[peer], ranks[own]};
}

Work transfer(Transfer transfer) {
  const size_t index = trace.transfers.size();
  trace.transfers.push_back(std::move(transfer));
  add_entry(Trace::kStart, index);
  // A wait for a transfer of an earlier trace is left out.
  return {[index, number = trace.number] {
    if (number == trace.number) add_entry(Trace::kWait, index);
  }};
}

Trace take_trace() {
  add_entry(Trace::kCompute, 0);
  return std::exchange(trace, {.number = trace.number + 1});
}

void post(const Transfer& transfer, const at::Tensor& tensor) {
  Mailbox& mailbox = mailboxes[transfer.route()];
  if (mailbox.posted++ == mailbox.messages.size()) mailbox.messages.push_back(tensor);
}

at::Tensor collect(const Transfer& transfer) {
  Mailbox& mailbox = mailboxes[transfer.route()];
  if (mailbox.collected < mailbox.messages.size()) return mailbox.messages[mailbox.collected++];
  has_missed = true;
  fail("rank {} waits for a message that rank {} never sends", transfer.ranks[transfer.own],
       transfer.ranks[transfer.peer]);
}

void pass_values(const Transfer& transfer, const at::Tensor& tensor) {
  if (transfer.operation == "send") return post(transfer, known_values(tensor));
  const Mailbox& mailbox = mailboxes[transfer.route()];
  if (mailbox.collected == mailbox.messages.size()) return;
  if (const at::Tensor values = collect(transfer); values.defined())
    remember_values(tensor, values);
}

bool rewind_messages() {
  for (auto& [route, mailbox] : mailboxes) mailbox.posted = mailbox.collected = 0;
  return std::exchange(has_missed, false);
}

size_t messages_posted() {
  size_t count = 0;
  for (const auto& [route, mailbox] : mailboxes) count += mailbox.messages.size();
  return count;
}

void forget_messages() {
  mailboxes.clear();
}

}  // namespace runtime::dry
