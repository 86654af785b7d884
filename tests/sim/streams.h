// All work runs at once on the calling thread. Vector clocks tell what a real GPU would have been
// sure to finish first.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace runtime::sim {

using StreamId = int64_t;

// The `number`th piece of work on a stream.
struct Tick {
  StreamId stream;
  int64_t number;
};

// How much of each stream's work is known to have ended.
class Clock {
 public:
  bool covers(Tick tick) const;
  bool covers(const Clock& other) const;
  void merge(const Clock& other);
  Tick advance(StreamId stream);

 private:
  std::vector<int64_t> ended_;
};

StreamId current_stream();
StreamId new_stream(std::string name);
std::string stream_name(StreamId stream);

// Queues a piece of work.
Tick enqueue(StreamId stream);
// What has ended before any work that this thread queues on `stream` from now on.
Clock clock_of(StreamId stream);
// As cudaStreamWaitEvent.
void make_stream_wait(StreamId stream, const Clock& event);

// This thread blocks until the device has got that far.
void make_host_wait(const Clock& event);
// What any thread has waited for.
Clock seen_by_host();

}  // namespace runtime::sim
