#pragma once

#include <cstdint>
#include <string>

#include "settings/settings.h"

namespace runtime {

int64_t warmup_steps(const ScheduleSettings& schedule, int64_t total_steps);

// Computes the learning rate of each update.
class Schedule {
 public:
  Schedule(const ScheduleSettings& schedule, double peak_lr, int64_t total_steps);

  // `update` counts from 0.
  double lr(int64_t update) const;

 private:
  ScheduleSettings::Kind kind_;
  int64_t warmup_steps_;
  int64_t end_step_;
  double peak_lr_;
  double first_lr_;
  double end_lr_;
};

}  // namespace runtime
