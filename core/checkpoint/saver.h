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
  struct Options {
    double timeout_seconds;  // for the other ranks' files
    // These run on rank 0, on the writing thread.
    std::function<void()> before_publishing;
    std::function<void(const fs::path&)> after_publishing;
  };

  Saver(fs::path parent, const Blueprint& model, const World& world, Options options);
  Saver(const Saver&) = delete;
  Saver& operator=(const Saver&) = delete;
  // Lets a save that has begun finish.
  ~Saver();

  // From here on, up to `limit` bytes of a state like this one are copied and written later.
  void stage(const State& state, int64_t limit);

  // Returns once `state` may change again. The manifest's lists are filled in here: a
  // parameter that has no state is taken to be in its source.
  void start(Manifest manifest, const State& state);
  // Runs `work` on the writing thread, once what has been started is done.
  void then(std::function<void()> work);

  // Both throw what the writing threw. Waiting ends when the checkpoint has been published.
  void check();
  void wait();

 private:
  // `key` names this save in the job's store.
  void publish_with_the_others(Manifest manifest, const std::string& key,
                               const std::string& header_hash) const;
  fs::path partial_folder(int64_t step) const;
  // Tidies up after the exception being handled, and throws it with advice.
  [[noreturn]] void abandon(int64_t step) const;

  fs::path parent_;
  const Blueprint& model_;
  World world_;
  Options options_;
  int64_t saves_ = 0;
  std::optional<Staging> staging_;

  std::future<void> writing_;
};

}  // namespace runtime
