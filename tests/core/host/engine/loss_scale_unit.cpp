#include "engine/loss_scale.h"

#include "unit.h"

namespace runtime {

TEST_CASE("the loss scale doubles after N good steps in a row, and halves on overflow") {
  const PrecisionSettings settings(raw_section({{"loss_scale", "4"}, {"loss_scale_steps", "2"}}));
  LossScale scale(settings);
  std::vector<double> values;
  for (const char step : std::string("+++x++")) {
    if (step == '+') scale.after_good_step();
    if (step == 'x') CHECK(scale.after_overflow());
    values.push_back(scale.value());
  }
  CHECK(values == std::vector<double>{4, 8, 8, 4, 4, 8});

  scale.restore(/*value=*/16, /*good_steps=*/1);
  scale.after_good_step();
  CHECK(scale.value() == 32);
}

TEST_CASE("an overflow at a loss scale of 1 is not blamed on the scale") {
  LossScale scale(PrecisionSettings(raw_section({{"loss_scale", "2"}})));
  CHECK(scale.after_overflow());
  CHECK_FALSE(scale.after_overflow());
  CHECK(scale.value() == 1);
}

}  // namespace runtime
