#pragma once

#include <future>

#include "checkpoint/manifest.h"
#include "checkpoint/staging.h"
#include "checkpoint/state.h"
#include "comm/world.h"

namespace runtime {

// Writes checkpoints, one at a time, while training goes on. Every rank has one and makes the same
// calls. A checkpoint appears whole or not at all.
class Saver {
 public:
  // These run on rank 0, on the writing thread.
  struct Hooks {
    std::function<void()> before_publishing;
    std::function<void(const fs::path&)> after_publishing;
  };

  Saver(fs::path parent, const Blueprint& model, const World& world, Hooks hooks = {});
  Saver(const Saver&) = delete;
  Saver& operator=(const Saver&) = delete;
  // Lets a save that has begun finish.
  ~Saver();

  // From here on, up to `limit` bytes of a state like this one are copied and written later.
  void stage(const State& state, int64_t limit);

  // Returns once `state` may change again. The manifest's lists are filled in here.
  void start(Manifest manifest, const State& state);
  // Nothing is published before this, so that the step's validation can go into the manifest.
  void release(std::optional<double> val_loss = std::nullopt);

  // Both throw what the writing threw. On rank 0, waiting ends when the checkpoint is published.
  void check();
  void wait();

 private:
  void publish_when_all_have_written(Manifest manifest, const fs::path& partial,
                                     std::future<std::optional<double>> val_loss) const;
  // Tidies up after the exception being handled, and throws it with advice.
  [[noreturn]] void abandon(int64_t step) const;

  fs::path parent_;
  const Blueprint& model_;
  World world_;
  Hooks hooks_;
  std::optional<Staging> staging_;
  std::optional<std::promise<std::optional<double>>> val_loss_;
  std::future<void> writing_;
};

}  // namespace runtime
