#include "comm/dry_transfers.h"

#include <deque>

#include "device/dry.h"

namespace runtime::dry {
namespace {

Traffic sent;
std::map<std::tuple<std::string, int, int>, std::deque<at::Tensor>> messages;  // channel, from, to

}  // namespace

void transfer(const std::string& operation, const std::vector<int>& ranks, int own, int peer,
              const std::string& channel, const at::Tensor& tensor) {
  const auto bytes = static_cast<double>(tensor.nbytes()), size = static_cast<double>(ranks.size());
  if (peer < 0) {
    // This assumes the ring algorithm, where an all-reduce is a reduce-scatter and an all-gather.
    sent[{operation, ranks}] += (operation == "all_reduce" ? 2 : 1) * bytes * (size - 1) / size;
  } else if (operation == "send") {
    sent[{operation, ranks}] += bytes;
    messages[{channel, ranks[own], ranks[peer]}].push_back(known_values(tensor));
  } else if (auto& queue = messages[{channel, ranks[peer], ranks[own]}]; !queue.empty()) {
    if (queue.front().defined()) remember_values(tensor, queue.front());
    queue.pop_front();
  }
}

Traffic take_traffic() {
  return std::exchange(sent, {});
}

void forget_messages() {
  messages.clear();
}

}  // namespace runtime::dry
