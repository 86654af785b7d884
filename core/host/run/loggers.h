#pragma once

#include <memory>

#include "plugin/experiment.h"
#include "telemetry/metrics.h"

namespace runtime {

// Feeds the run's logger plugins, each on its own thread. No call throws, and only flush() and
// finish() wait, for a limited time. Only rank 0 has loggers.
class Loggers {
 public:
  // rt_run_info explains the members.
  struct Run {
    std::string id, task;
    int64_t step;
    Settings settings;
  };

  Loggers(const Experiment& experiment, const Run& run);
  Loggers(const Loggers&) = delete;
  Loggers& operator=(const Loggers&) = delete;
  // Unless finish() was called, it reports a failure, and waits only briefly.
  ~Loggers();

  void add_metrics(int64_t step, const NamedValues& values) const;
  // Passes on the images and the texts among the files.
  void add_samples(int64_t step, const std::string& group,
                   const std::vector<fs::path>& files) const;
  static bool takes_sample(const fs::path& file);
  // Gives the loggers a moment to store what they have got. Any thread may call it.
  void flush() const;
  // Waits for up to log.finish_seconds.
  void finish(int exit_status) { finish(exit_status, finish_seconds_); }

 private:
  class Logger;

  void add_files(decltype(rt_logger_api::images) rt_logger_api::* member, const char* kind,
                 int64_t step, const std::string& group, std::vector<fs::path> files) const;
  void finish(int exit_status, double seconds);

  double finish_seconds_;
  bool has_finished_ = false;
  // A logger that has stalled keeps its own state alive.
  std::vector<std::shared_ptr<Logger>> loggers_;
};

}  // namespace runtime
