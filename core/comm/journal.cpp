#include "comm/journal.h"

#include <fmt/format.h>

namespace runtime {
namespace {

constexpr size_t kRecentLines = 256;

}  // namespace

Journal& journal() {
  static auto& only = *new Journal;  // its events must not be destroyed after CUDA is
  return only;
}

void Journal::set_step(int64_t step) {
  const std::scoped_lock lock(mutex_);
  step_ = step;
}

void Journal::enter_unit(const char* pass, const char* unit) {
  const std::scoped_lock lock(mutex_);
  is_starting_ = false;
  activity_ = fmt::format("the {} pass of {}", pass, unit);
}

void Journal::set_activity(std::string activity) {
  const std::scoped_lock lock(mutex_);
  activity_ = std::move(activity);
}

std::string Journal::place() const {
  return step_ > 0 ? fmt::format("step {}, {}", step_, activity_) : activity_;
}

std::string Journal::begin(const std::string& operation) {
  const std::scoped_lock lock(mutex_);
  if (recent_.size() == kRecentLines) recent_.pop_front();
  return recent_.emplace_back(fmt::format("{}, begun in {}", operation, place()));
}

void Journal::wait(const std::string& line, const std::function<void()>& blocking) {
  std::unique_lock lock(mutex_);
  forget_ended_waits();
  OpenWait& open = waits_.emplace_back(OpenWait{line, std::chrono::steady_clock::now()});
  lock.unlock();
  blocking();
  const Moment end;
  lock.lock();
  open.end = end;
}

void Journal::forget_ended_waits() {
  while (!waits_.empty()) {
    const std::optional<Moment>& end = waits_.front().end;
    if (!end || !end->has_passed()) return;
    waits_.pop_front();
  }
}

void Journal::add_alarm(std::function<const char*()> alarm) {
  const std::scoped_lock lock(mutex_);
  alarms_.push_back(std::move(alarm));
}

void Journal::restart_waits() {
  const std::scoped_lock lock(mutex_);
  for (OpenWait& open : waits_) open.began = std::chrono::steady_clock::now();
}

Journal::Snapshot Journal::snapshot() {
  const std::scoped_lock lock(mutex_);
  forget_ended_waits();
  Snapshot snapshot{is_starting_, place()};
  if (!waits_.empty()) {
    const std::chrono::duration<double> waited =
        std::chrono::steady_clock::now() - waits_.front().began;
    snapshot.oldest_wait = {waits_.front().line, waited.count()};
  }
  for (const auto& alarm : alarms_) {
    if (snapshot.alarm == nullptr) snapshot.alarm = alarm();
  }
  return snapshot;
}

std::vector<std::string> Journal::recent() {
  const std::scoped_lock lock(mutex_);
  return {recent_.begin(), recent_.end()};
}

}  // namespace runtime
