#include "train/schedule.h"

#include <spdlog/spdlog.h>

#include <cmath>
#include <numbers>

namespace runtime {

Schedule::Schedule(const Section& schedule, double peak_rate, int64_t total_steps)
    : kind_(schedule.get<std::string>("kind")),
      warmup_steps_(schedule.get<int64_t>("warmup_steps")),
      end_step_(schedule.find<int64_t>("end_step").value_or(total_steps)),
      peak_rate_(peak_rate),
      first_rate_(schedule.find<double>("init_lr").value_or(
          peak_rate / (static_cast<double>(warmup_steps_) + 1))),
      end_rate_(schedule.get<double>("end_lr")) {
  if (kind_ == "constant" && (schedule.has("end_step") || end_rate_ > 0)) {
    spdlog::warn(
        "{}: the rate stays constant, so end_lr and end_step have no effect; choose linear or "
        "cosine",
        schedule.locate("kind"));
  }
  if (schedule.has("end_step") && end_step_ < warmup_steps_) {
    schedule.refuse("end_step", "got {}, expected at least warmup_steps, which is {}", end_step_,
                    warmup_steps_);
  }
}

double Schedule::rate(int64_t update) const {
  const auto progress = [&](int64_t begin, int64_t end) {
    return static_cast<double>(update - begin) / static_cast<double>(end - begin);
  };
  if (update < warmup_steps_) return std::lerp(first_rate_, peak_rate_, progress(0, warmup_steps_));
  if (kind_ == "constant") return peak_rate_;
  if (update >= end_step_) return end_rate_;
  const double fallen = progress(warmup_steps_, end_step_);
  return std::lerp(peak_rate_, end_rate_,
                   kind_ == "linear" ? fallen : (1 - std::cos(std::numbers::pi * fallen)) / 2);
}

}  // namespace runtime
