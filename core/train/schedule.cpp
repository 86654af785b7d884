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
  if (!schedule.is_given("kind") && (schedule.has("end_step") || end_rate_ > 0)) {
    schedule.refuse("kind",
                    "missing, so the learning rate would stay constant in spite of end_lr and "
                    "end_step; choose linear, cosine or constant");
  }
  if (total_steps > 0 && warmup_steps_ > total_steps) {
    spdlog::warn("{}: the warm-up takes {} steps, so this run of {} ends below optimizer.lr",
                 schedule.locate("warmup_steps"), warmup_steps_, total_steps);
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
