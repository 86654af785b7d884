#pragma once

#include <future>

#include "checkpoint/manifest.h"
#include "checkpoint/staging.h"
#include "checkpoint/state.h"
#include "comm/world.h"

namespace runtime {

// Writes checkpoints, one at a time, while training goes on. Every rank has one and makes the same
// calls. A checkpoint appears whole or not at all, and all ranks learn which.
class Saver {
 public:
  struct Destination {
    fs::path parent;
    // These run on rank 0, on the writing thread. The last one must not throw.
    std::function<bool()> is_lost;  // the save then counts as a transient failure
    std::function<void()> before_publishing;
    std::function<void(const fs::path&)> after_publishing;
  };

  // The timeout is for the other ranks' files.
  Saver(const Blueprint& model, const World& world, double timeout_seconds);
  Saver(const Saver&) = delete;
  Saver& operator=(const Saver&) = delete;
  // Lets a save that has begun finish.
  ~Saver();

  // From here on, up to `limit` bytes of a state like this one are copied and written later.
  void stage(const State& state, int64_t limit);

  // Returns once `state` may change again. The manifest's lists are filled in here: a
  // parameter that has no state is taken to be in its source.
  void start(Manifest manifest, const State& state, Destination destination);
  // Runs `work` on the writing thread, if what has been started succeeds.
  void then(std::function<void()> work);

  // Whether wait() would block.
  bool is_writing() const;
  // Returns once the checkpoint is published. Throws a TransientError if it is worth saving again.
  void wait();

 private:
  // What a rank tells the others: a failure, or else the hash of its file's header.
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

  // `key` names this save in the job's store. Gives rank 0's verdict.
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
