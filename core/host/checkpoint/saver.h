#pragma once

#include <future>

#include "checkpoint/manifest.h"
#include "checkpoint/staging.h"
#include "checkpoint/state.h"
#include "comm/world.h"

namespace runtime {

// Writes checkpoints in the background, one at a time. Every rank has a Saver and makes the same
// calls. A checkpoint appears atomically, and all ranks learn whether it succeeded.
class Saver {
 public:
  struct Destination {
    fs::path parent;
    // These run on rank 0, on the writing thread. The last one must not throw.
    std::function<bool()> is_lost;  // If it returns true, the save is a transient failure.
    std::function<void()> before_publishing;
    std::function<void(const fs::path&)> after_publishing;
  };

  // The timeout limits the wait for the other ranks' files.
  Saver(const Blueprint& model, const World& world, double timeout_seconds);
  Saver(const Saver&) = delete;
  Saver& operator=(const Saver&) = delete;
  // Waits for a save in progress.
  ~Saver();

  // Allocates up to `limit` bytes, in which later saves stage such a state to write it
  // asynchronously.
  void stage(const State& state, int64_t limit);

  // Starts a save, and returns once `state` may change again. It fills in the manifest's lists,
  // where a parameter without state refers to its source.
  void start(Manifest manifest, const State& state, Destination destination);
  // Runs `work` on the writing thread after the current save, if that succeeds.
  void then(std::function<void()> work);

  // Returns true if wait() would block.
  bool is_writing() const;
  // Returns once the checkpoint is published. Throws a TransientError if it is worth saving again.
  void wait();

 private:
  // Each rank reports either a failure or what its file holds.
  struct Report {
    enum Kind : char { kWritten = 'w', kFailed = 'f', kTransient = 't' };

    static Report of(const std::function<std::string()>& work);
    static Report parse(const std::string& posted) {
      return {Kind{posted.at(0)}, posted.substr(1)};
    }
    std::string to_post() const { return static_cast<char>(kind) + text; }

    Kind kind;
    std::string text;
  };

  // Returns rank 0's outcome. `key` names this save in the job's store.
  Report publish_with_the_others(Manifest manifest, const Destination& destination,
                                 const std::string& key, const Report& own) const;
  void publish_folder(Manifest& manifest, const Destination& destination) const;

  const Blueprint& model_;
  World world_;
  double timeout_seconds_;
  int64_t saves_ = 0;
  std::optional<Staging> staging_;

  std::future<void> writing_;
};

}  // namespace runtime
