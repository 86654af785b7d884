#include "engine/schedule.h"

#include <doctest/doctest.h>

namespace runtime {
namespace {

void check_rates(const std::map<std::string, std::string>& settings,
                 const std::map<int, double>& rates) {
  RawSection raw;
  for (const auto& [key, text] : settings)
    raw.entries[key] = {parse_value(text).value_or(Value{text})};
  const Schedule schedule(ScheduleSettings(raw), 1, 20);
  for (const auto& [update, rate] : rates) CHECK(schedule.lr(update) == doctest::Approx(rate));
}

}  // namespace

TEST_CASE("the schedules rise and fall and then stay") {
  check_rates({}, {{0, 1}, {19, 1}});
  check_rates({{"warmup_steps", "4"}}, {{0, 0.2}, {2, 0.6}, {4, 1}, {19, 1}});
  check_rates({{"kind", "linear"}}, {{0, 1}, {5, 0.75}, {19, 0.05}});
  check_rates({{"kind", "linear"},
               {"warmup_steps", "2"},
               {"init_lr", "0"},
               {"end_lr", "0.1"},
               {"end_step", "12"}},
              {{0, 0}, {1, 0.5}, {2, 1}, {7, 0.55}, {12, 0.1}, {19, 0.1}});
  check_rates({{"kind", "cosine"}, {"warmup_steps", "2"}, {"end_lr", "0.2"}},
              {{2, 1}, {8, 0.8}, {11, 0.6}, {14, 0.4}});
  check_rates({{"kind", "cosine"}, {"warmup_steps", "99"}}, {{0, 0.01}, {19, 0.2}});
}

}  // namespace runtime
