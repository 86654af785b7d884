#include "engine/schedule.h"

#include <spdlog/spdlog.h>

#include <cmath>
#include <numbers>

namespace runtime {

int64_t warmup_steps(const ScheduleSettings& schedule, int64_t total_steps) {
  if (!schedule.warmup_ratio) return schedule.warmup_steps.value();
  constexpr double kRounding = 1e-12;  // 0.1 * 30 is a little more than 3.
  const auto length = static_cast<double>(schedule.end_step.value_or(total_steps));
  return std::llround(std::ceil(*schedule.warmup_ratio * length * (1 - kRounding)));
}

Schedule::Schedule(const ScheduleSettings& schedule, double peak_lr, int64_t total_steps)
    : kind_(schedule.kind),
      warmup_steps_(warmup_steps(schedule, total_steps)),
      end_step_(schedule.end_step.value_or(total_steps)),
      peak_lr_(peak_lr),
      first_lr_(schedule.init_lr.value_or(peak_lr / (static_cast<double>(warmup_steps_) + 1))),
      end_lr_(schedule.end_lr) {
  if (!schedule.is_given("kind") && (schedule.end_step || end_lr_ > 0)) {
    schedule.refuse("kind",
                    "missing, so the learning rate would stay constant in spite of end_lr and "
                    "end_step; choose linear, cosine or constant");
  }
  if (total_steps > 0 && warmup_steps_ > total_steps) {
    spdlog::warn("{}: the warm-up takes {} steps, so this run of {} ends below optimizer.lr",
                 schedule.locate("warmup_steps"), warmup_steps_, total_steps);
  }
  if (schedule.end_step && end_step_ < warmup_steps_) {
    schedule.refuse("end_step", "got {}, expected at least warmup_steps, which is {}", end_step_,
                    warmup_steps_);
  }
}

double Schedule::lr(int64_t update) const {
  const auto progress = [&](int64_t begin, int64_t end) {
    return static_cast<double>(update - begin) / static_cast<double>(end - begin);
  };
  if (update < warmup_steps_) return std::lerp(first_lr_, peak_lr_, progress(0, warmup_steps_));
  if (kind_ == ScheduleSettings::kConstant) return peak_lr_;
  if (update >= end_step_) return end_lr_;
  const double decayed = progress(warmup_steps_, end_step_);
  return std::lerp(peak_lr_, end_lr_,
                   kind_ == ScheduleSettings::kLinear
                       ? decayed
                       : (1 - std::cos(std::numbers::pi * decayed)) / 2);
}

}  // namespace runtime
