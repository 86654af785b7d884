#include "engine/schedule.h"

#include "unit.h"

namespace runtime {
namespace {

void check_learning_rates(const TomlValues& settings, const std::map<int, double>& rates) {
  const Schedule schedule(ScheduleSettings(raw_section(settings)), 1, 20);
  for (const auto& [update, rate] : rates) CHECK(schedule.lr(update) == doctest::Approx(rate));
}

}  // namespace

TEST_CASE("the learning rate warms up, decays, and then stays constant") {
  check_learning_rates({}, {{0, 1}, {19, 1}});
  for (const char* ratio : {"0.16", "0.2"})
    check_learning_rates({{"warmup_ratio", ratio}}, {{0, 0.2}, {3, 0.8}, {4, 1}});
  check_learning_rates({{"warmup_steps", "4"}}, {{0, 0.2}, {2, 0.6}, {4, 1}, {19, 1}});
  check_learning_rates({{"kind", "'linear'"}}, {{0, 1}, {5, 0.75}, {19, 0.05}});
  check_learning_rates({{"kind", "'linear'"},
                        {"warmup_steps", "2"},
                        {"init_lr", "0"},
                        {"end_lr", "0.1"},
                        {"end_step", "12"}},
                       {{0, 0}, {1, 0.5}, {2, 1}, {7, 0.55}, {12, 0.1}, {19, 0.1}});
  check_learning_rates({{"kind", "'cosine'"}, {"warmup_steps", "2"}, {"end_lr", "0.2"}},
                       {{2, 1}, {8, 0.8}, {11, 0.6}, {14, 0.4}});
  check_learning_rates({{"kind", "'cosine'"}, {"warmup_steps", "99"}}, {{0, 0.01}, {19, 0.2}});
}

}  // namespace runtime
