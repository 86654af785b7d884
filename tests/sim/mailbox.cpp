#include "mailbox.h"

#include <torch/csrc/distributed/c10d/PrefixStore.hpp>

#include <thread>

#include "base/text.h"
#include "rules.h"

namespace runtime::sim {
namespace {

using std::chrono::microseconds;

constexpr microseconds kShortestPause(100), kLongestPause(10'000), kPatience(200'000);

std::string message_key(const std::string& subject, int from, int to) {
  return fmt::format("simulated NCCL/{}/{} to {}", subject, from, to);
}

// Holds three lines: the rank that it waits for, the message's key, and the operation. It is empty
// while the rank is not waiting.
std::string wait_key(int rank) {
  return fmt::format("simulated NCCL/wait of {}", rank);
}

c10::intrusive_ptr<c10d::Store> without_prefix(const c10::intrusive_ptr<c10d::Store>& store) {
  auto* prefixed = dynamic_cast<c10d::PrefixStore*>(store.get());
  return prefixed != nullptr ? prefixed->getUnderlyingNonPrefixStore() : store;
}

}  // namespace

Mailbox::Mailbox(const c10::intrusive_ptr<c10d::Store>& group_store, int own_rank)
    : store_(without_prefix(group_store)), own_rank_(own_rank) {}

void Mailbox::post(const std::string& subject, int to, const std::vector<uint8_t>& message) const {
  store_->set(message_key(subject, own_rank_, to), message);
}

// It polls, since a blocking read would hold the store's connection against the other threads.
std::vector<uint8_t> Mailbox::take(const std::string& subject, int from,
                                   const std::string& waiting_in) const {
  const std::string key = message_key(subject, from, own_rank_);
  bool has_told = false;
  for (microseconds waited(0), next_check = kPatience; !store_->check({key});) {
    const microseconds pause = std::clamp(waited / 4, kShortestPause, kLongestPause);
    std::this_thread::sleep_for(pause);
    waited += pause;
    if (waited < next_check) continue;
    next_check += kPatience;
    if (!std::exchange(has_told, true))
      store_->set(wait_key(own_rank_), fmt::format("{}\n{}\n{}", from, key, waiting_in));
    check_for_cycle();
  }
  if (has_told) store_->set(wait_key(own_rank_), std::string());
  std::vector<uint8_t> message = store_->get(key);
  store_->deleteKey(key);
  return message;
}

// A rank posts nothing while its wait stands, and withdraws the wait before it deletes the message.
// So if the same waits stand before and after their messages are found missing, none can ever come.
void Mailbox::check_for_cycle() const {
  const auto wait_of = [&](int rank) {
    return store_->check({wait_key(rank)}) ? split(store_->get_to_str(wait_key(rank)), '\n')
                                           : std::vector<std::string>();
  };
  std::map<int, std::vector<std::string>> waits;
  std::vector<std::string> lines;
  for (int rank = own_rank_; !waits.contains(rank); rank = std::stoi(waits[rank][0])) {
    const std::vector<std::string>& wait = waits[rank] = wait_of(rank);
    if (wait.size() != 3) return;
    lines.push_back(fmt::format("rank {} waits for rank {} in {}", rank, wait[0], wait[2]));
  }
  for (const auto& [rank, wait] : waits) {
    if (store_->check({wait[1]})) return;
  }
  for (const auto& [rank, wait] : waits) {
    if (wait_of(rank) != wait) return;
  }
  violate(Rule::kDeadlock,
          "{}. NCCL buffers nothing, so start these in an order that all ranks can follow",
          fmt::join(lines, "; "));
}

}  // namespace runtime::sim
