#include "comm/watchdog/flight_recorder.h"

#include <fmt/format.h>

#include <thread>

namespace runtime {
namespace {

constexpr size_t kRecentLines = 256;
constexpr auto kPollInterval = std::chrono::milliseconds(20);

}  // namespace

void FlightRecorder::set_step(int64_t step) {
  const std::scoped_lock lock(mutex_);
  step_ = step;
}

void FlightRecorder::enter_unit(const char* pass, const char* unit) {
  const std::scoped_lock lock(mutex_);
  is_starting_ = false;
  activity_ = fmt::format("the {} pass of {}", pass, unit);
}

void FlightRecorder::set_activity(std::string activity) {
  const std::scoped_lock lock(mutex_);
  activity_ = std::move(activity);
}

std::string FlightRecorder::place() const {
  return step_ > 0 ? fmt::format("step {}, {}", step_, activity_) : activity_;
}

std::string FlightRecorder::begin(const std::string& operation) {
  const std::scoped_lock lock(mutex_);
  if (recent_.size() == kRecentLines) recent_.pop_front();
  return recent_.emplace_back(fmt::format("{}, begun in {}", operation, place()));
}

void FlightRecorder::wait(const std::string& line, const std::function<void()>& blocking,
                          bool includes_device) {
  std::unique_lock lock(mutex_);
  OpenWait& open = waits_.emplace_back(OpenWait{line, std::chrono::steady_clock::now()});
  std::optional<DeviceEvent> end;
  if (includes_device && !spare_events_.empty()) {
    end = std::move(spare_events_.back());
    spare_events_.pop_back();
  }
  lock.unlock();
  blocking();
  if (includes_device) end ? end->renew() : static_cast<void>(end.emplace());
  lock.lock();
  if (polls_device_ && end && end->is_on_device()) {
    open.end = std::move(end);
    return;
  }
  if (end) spare_events_.push_back(std::move(*end));
  open.has_ended = true;
  forget_ended_waits();
}

void FlightRecorder::forget_ended_waits() {
  while (!waits_.empty() && waits_.front().has_ended) waits_.pop_front();
}

void FlightRecorder::poll_device(const std::stop_token& stop) {
  std::unique_lock lock(mutex_);
  polls_device_ = true;
  while (!stop.stop_requested()) {
    std::optional<DeviceEvent> end = waits_.empty() ? std::nullopt : waits_.front().end;
    lock.unlock();
    const bool has_passed = end && end->has_passed();
    if (!has_passed) std::this_thread::sleep_for(kPollInterval);
    lock.lock();
    if (!has_passed) continue;
    spare_events_.push_back(std::move(*end));
    waits_.pop_front();
    forget_ended_waits();
  }
  polls_device_ = false;
}

void FlightRecorder::add_alarm(std::function<const char*()> alarm) {
  const std::scoped_lock lock(mutex_);
  alarms_.push_back(std::move(alarm));
}

void FlightRecorder::extend_open_waits(std::chrono::steady_clock::duration time) {
  const std::scoped_lock lock(mutex_);
  const auto now = std::chrono::steady_clock::now();
  for (OpenWait& open : waits_) open.began = std::min(open.began + time, now);
}

FlightRecorder::Snapshot FlightRecorder::snapshot() {
  const std::scoped_lock lock(mutex_);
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

std::vector<std::string> FlightRecorder::recent() {
  const std::scoped_lock lock(mutex_);
  return {recent_.begin(), recent_.end()};
}

}  // namespace runtime
