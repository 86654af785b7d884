#include "streams.h"

#include <c10/core/impl/DeviceGuardImplInterface.h>
#include <unistd.h>

#include <chrono>

#include "gpus.h"
#include "memory.h"
#include "pinned.h"
#include "rules.h"
#include "steps.h"

namespace runtime::sim {
namespace {

struct Stream {
  std::string name;
  Clock clock;
};

struct Timeline {
  std::vector<Stream> streams{{"the default stream"}};
  Clock seen_by_host;
  int side_streams = 0;
};

Timeline& timeline() {
  static auto& only = *new Timeline;  // tensors may outlive static destructors
  return only;
}

thread_local c10::DeviceIndex current_gpu = 0;
thread_local StreamId current = 0;

// A wait on another thread must not order this thread's work, or a verdict would depend on timing.
Clock& seen_by_thread() {
  thread_local auto& clock = *new Clock;
  return clock;
}

struct Event {
  Clock clock;
  int64_t step;
  bool is_timed;
  std::chrono::steady_clock::time_point time = std::chrono::steady_clock::now();
};

const Event& event_at(void* handle) {
  return *static_cast<const Event*>(handle);
}

c10::Stream wrapped(c10::Device gpu, StreamId stream) {
  return c10::Stream(c10::Stream::UNSAFE, {c10::kCUDA, gpu.has_index() ? gpu.index() : current_gpu},
                     stream);
}

// What c10::Stream, c10::Event and the device guards call.
struct Guard final : c10::impl::DeviceGuardImplInterface {
  c10::DeviceType type() const override { return c10::kCUDA; }
  c10::DeviceIndex deviceCount() const noexcept override {
    return static_cast<c10::DeviceIndex>(gpus().count);
  }
  c10::Device getDevice() const override { return {c10::kCUDA, current_gpu}; }
  void setDevice(c10::Device gpu) const override { uncheckedSetDevice(gpu); }
  void uncheckedSetDevice(c10::Device gpu) const noexcept override {
    if (gpu.has_index()) current_gpu = gpu.index();
  }
  c10::Device exchangeDevice(c10::Device gpu) const override {
    const c10::Device before = getDevice();
    setDevice(gpu);
    return before;
  }

  c10::Stream getStream(c10::Device gpu) const override { return wrapped(gpu, current); }
  c10::Stream getDefaultStream(c10::Device gpu) const override { return wrapped(gpu, 0); }
  c10::Stream getStreamFromGlobalPool(c10::Device gpu, bool /*is_high_priority*/) const override {
    const auto lock = lock_state();
    return wrapped(gpu, new_stream(fmt::format("side stream {}", ++timeline().side_streams)));
  }
  c10::Stream exchangeStream(c10::Stream stream) const override {
    return wrapped(stream.device(), std::exchange(current, stream.id()));
  }
  void synchronizeStream(const c10::Stream& stream) const override {
    note_wait(fmt::format("a synchronization of {}", stream_name(stream.id())));
    make_host_wait(clock_of(stream.id()));
  }
  void recordDataPtrOnStream(const c10::DataPtr& memory, const c10::Stream& stream) const override {
    record_stream(memory.get(), stream.id());
  }

  void record(void** event, const c10::Stream& stream, c10::DeviceIndex /*gpu*/,
              c10::EventFlag flag) const override {
    expect_own_gpu(stream.device_index(), "an event is recorded");
    destroyEvent(*event, stream.device_index());
    *event =
        new Event{clock_of(stream.id()), steps_begun(), flag == c10::EventFlag::BACKEND_DEFAULT};
  }
  void destroyEvent(void* event, c10::DeviceIndex /*gpu*/) const noexcept override {
    delete static_cast<Event*>(event);
  }
  void block(void* event, const c10::Stream& stream) const override {
    if (event != nullptr) make_stream_wait(stream.id(), event_at(event).clock);
  }
  // This orders nothing, since the watchdog's polling would then hide every missing wait.
  bool queryEvent(void* /*event*/) const override {
    while (is_broken("events")) pause();
    return true;
  }
  void synchronizeEvent(void* event) const override {
    if (event == nullptr) return;
    note_wait("a wait for an event", is_one_step_late(event_at(event).step));
    make_host_wait(event_at(event).clock);
  }
  double elapsedTime(void* from, void* to, c10::DeviceIndex /*gpu*/) const override {
    for (void* event : {from, to}) {
      if (event != nullptr && event_at(event).is_timed &&
          seen_by_host().covers(event_at(event).clock))
        continue;
      violate(Rule::kRejectedArguments,
              "elapsedTime: expected two timed events that the host has waited for");
    }
    return std::chrono::duration<double, std::milli>(event_at(to).time - event_at(from).time)
        .count();
  }
};

const c10::impl::DeviceGuardImplRegistrar kGuard(c10::kCUDA, new Guard);

}  // namespace

bool Clock::covers(Tick tick) const {
  return tick.number <= (tick.stream < std::ssize(ended_) ? ended_[tick.stream] : 0);
}

bool Clock::covers(const Clock& other) const {
  for (StreamId stream = 0; stream < std::ssize(other.ended_); ++stream) {
    if (!covers(Tick{stream, other.ended_[stream]})) return false;
  }
  return true;
}

void Clock::merge(const Clock& other) {
  ended_.resize(std::max(ended_.size(), other.ended_.size()));
  for (size_t i = 0; i < other.ended_.size(); ++i) ended_[i] = std::max(ended_[i], other.ended_[i]);
}

Tick Clock::advance(StreamId stream) {
  if (stream >= std::ssize(ended_)) ended_.resize(stream + 1);
  return {stream, ++ended_[stream]};
}

StreamId current_stream() {
  return current;
}

StreamId new_stream(std::string name) {
  const auto lock = lock_state();
  timeline().streams.push_back({std::move(name)});
  return std::ssize(timeline().streams) - 1;
}

std::string stream_name(StreamId stream) {
  const auto lock = lock_state();
  return timeline().streams.at(stream).name;
}

Tick enqueue(StreamId stream) {
  expect_own_gpu(current_gpu, "work is queued");
  const auto lock = lock_state();
  Clock& clock = timeline().streams.at(stream).clock;
  clock.merge(seen_by_thread());
  return clock.advance(stream);
}

Clock clock_of(StreamId stream) {
  const auto lock = lock_state();
  Clock clock = timeline().streams.at(stream).clock;
  clock.merge(seen_by_thread());
  return clock;
}

void make_stream_wait(StreamId stream, const Clock& event) {
  const auto lock = lock_state();
  timeline().streams.at(stream).clock.merge(event);
}

void make_host_wait(const Clock& event) {
  const auto lock = lock_state();
  seen_by_thread().merge(event);
  timeline().seen_by_host.merge(event);
  release_finished_copies();
}

Clock seen_by_host() {
  const auto lock = lock_state();
  return timeline().seen_by_host;
}

}  // namespace runtime::sim
