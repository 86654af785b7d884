#pragma once

#include <runtime/overlap.hpp>

#include <deque>
#include <map>
#include <string>
#include <vector>

namespace pp {

// Connects a stage to its neighbours. Values go forward as messages, which carry their shapes, and
// their gradients come back. `chunk` is always one of this stage's.
class Links {
 public:
  // keys[c] lists the carry keys that chunk c gets from chunk c - 1.
  Links(const rt::Layout& layout, std::vector<std::vector<std::string>> keys);

  void send_values(const rt::Step& step, int32_t micro_batch, int32_t chunk);
  void send_gradients(const rt::Step& step, int32_t micro_batch, int32_t chunk);
  void expect_values(int32_t micro_batch, int32_t chunk);
  void expect_gradients(int32_t micro_batch, int32_t chunk);
  // Each waits for what was expected, if anything, and puts it in the carry.
  void put_values(const rt::Step& step, int32_t micro_batch, int32_t chunk);
  void put_gradients(const rt::Step& step, int32_t micro_batch, int32_t chunk);
  // Waits for pending sends, and releases their tensors.
  void finish_step();

 private:
  using Place = std::pair<int32_t, int32_t>;  // a micro-batch and a chunk
  struct Described {
    std::string key;
    rt_dtype dtype;
    rt::Shape shape;
  };
  struct InFlight {
    std::vector<rt::Work> works;
    rt::Tensors tensors;
  };

  int32_t stage_of(int32_t chunk) const { return chunk % backward_.size(); }
  void describe(Place place, const rt::Message& message);
  static void wait_for_sends(std::deque<InFlight>& sends, size_t left);

  // The groups are separate, so that neither direction queues behind the other.
  rt::MessageGroup forward_;
  rt::Group backward_;
  std::vector<std::vector<std::string>> keys_;
  std::map<Place, std::vector<Described>> differentiable_;  // by the chunk that gets the values
  std::map<Place, rt::IncomingMessage> incoming_values_;
  std::map<Place, InFlight> incoming_gradients_;
  std::deque<InFlight> outgoing_values_, outgoing_gradients_;
};

}  // namespace pp
