// Provokes buffer and ordering faults in other strategies: at every event it holds its rank back
// for a random moment, and fills the memory that was just freed with NaN.
#include <runtime/strategy.hpp>

#include <chrono>
#include <cmath>
#include <random>
#include <thread>

namespace {

class Poison {
 public:
  static constexpr const char* name = "poison";
  static constexpr const char* summary = "A strategy for tests";
  static std::vector<rt::Option> options() { return {}; }

  Poison(const rt::Options& /*options*/, const rt::Blueprint& /*model*/,
         const rt::Layout& /*layout*/) {}

  void setup(const rt::Layout& layout) { random_.seed(layout.group(~0U).rank()); }

  void on_event(const rt_event& /*event*/) {
    // The allocator fills the best-fitting gap first, so small blocks held together cover all gaps.
    rt::Tensors blocks;
    for (int i = 0; i < 1500; ++i) blocks.push_back(rt::op<"full">()(rt::Shape{128}, NAN));
    blocks.clear();
    std::this_thread::sleep_for(std::chrono::microseconds(random_() % 3000));
  }

 private:
  std::mt19937 random_;
};

}  // namespace

RT_STRATEGY_PLUGIN(Poison)
