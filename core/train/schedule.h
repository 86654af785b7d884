#pragma once

#include <cstdint>
#include <string>

#include "config/section.h"

namespace runtime {

// The learning rate of each update.
class Schedule {
 public:
  Schedule(const Section& schedule, double peak_rate, int64_t total_steps);

  // `update` counts from 0.
  double rate(int64_t update) const;

 private:
  std::string kind_;
  int64_t warmup_steps_;
  int64_t end_step_;
  double peak_rate_;
  double first_rate_;
  double end_rate_;
};

}  // namespace runtime
