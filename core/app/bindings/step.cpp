// Implements the ABI's functions with which a strategy schedules a step.
#include "engine/step.h"

#include "base/constants.h"
#include "bindings/tables.h"
#include "plugin/tensor_handle.h"

namespace runtime {
namespace {

Step& step_of(rt_step* handle) {
  return *static_cast<Step*>(handle);
}

template <auto Direction>
rt_error* run_unit(rt_step* step, int32_t micro_batch, int32_t unit, int32_t next_unit) {
  return guard([&] { (step_of(step).*Direction)(micro_batch, unit, next_unit); });
}

Carry& carry_of(rt_step* step, int32_t micro_batch, int32_t side) {
  check_constant(side, RT_CARRY_GRADIENT, "the carry's side");
  return step_of(step).carry(micro_batch, side);
}

}  // namespace

rt_deferral_extension deferral_extension() {
  return {sizeof(rt_deferral_extension), run_unit<&Step::backward_inputs>,
          run_unit<&Step::backward_weights>,
          [](rt_pass* pass) {
            return guard([&] { static_cast<Pass*>(pass)->defer_weight_gradients(); });
          },
          [] { return guard(run_deferred); }};
}

void add_step_functions(rt_host& host) {
  host.step_describe = [](const rt_step* handle, rt_step_info* out) {
    const auto& step = *static_cast<const Step*>(handle);
    fill(out, {.micro_batch_count = step.micro_batch_count(),
               .training = step.is_training() ? 1 : 0,
               .recomputes = step.recomputes() ? 1 : 0});
  };
  host.step_forward = run_unit<&Step::forward>;
  host.step_backward = run_unit<&Step::backward>;
  host.step_take = [](rt_step* step, int32_t micro_batch, int32_t side, const char* key,
                      int32_t* differentiable, rt_tensor** out) {
    return guard([&] {
      const auto taken = carry_of(step, micro_batch, side).extract(required_text(key, "a key"));
      *differentiable = !taken.empty() && taken.mapped().requires_grad() ? 1 : 0;
      *out = taken.empty() ? nullptr : wrap(taken.mapped().detach());
    });
  };
  host.step_put = [](rt_step* step, int32_t micro_batch, int32_t side, const char* key,
                     int32_t differentiable, rt_tensor* tensor) {
    return guard([&] {
      carry_of(step, micro_batch, side)[required_text(key, "a key")] =
          required(tensor, "the carry").detach().requires_grad_(differentiable != 0);
    });
  };
  host.step_finish = [](rt_step* step, int32_t micro_batch) { step_of(step).finish(micro_batch); };
}

}  // namespace runtime
