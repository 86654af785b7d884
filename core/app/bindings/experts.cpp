// Implements the extension for mixtures of experts.
#include "engine/experts.h"

#include "bindings/tables.h"
#include "ops/fusing.h"

namespace runtime {
namespace {

rt_error* keep_tensor(rt_pass* /*pass*/, rt_error* (*make)(void*, rt_tensor**), void* context,
                      rt_tensor** out) {
  return guard([&] {
    if (make == nullptr) fail("got a null pointer, expected the function `make`");
    *out = wrap(keep_for_recomputation([&] {
      rt_tensor* made = nullptr;
      PluginCall::call_back([&] { return make(context, &made); });
      return take(made);
    }));
  });
}

const at::Tensor& checked_places(const rt_tensor* places, int64_t rows) {
  expect_shape(places->value, {rows, -1}, "the places");
  if (places->value.scalar_type() != at::kLong || places->value.device() != device().place)
    fail("the places must be int64, and on the run's device");
  return places->value;
}

rt_error* dispatch_rows(rt_pass* /*pass*/, rt_tensor* input, rt_tensor* places, int64_t count,
                        rt_tensor** out) {
  return guard([&] {
    const at::Tensor rows = for_any_operator(input);
    expect_shape(rows, {-1, -1}, "dispatch: the input");
    if (count < 0 || count > checked_places(places, rows.size(0)).numel())
      fail("dispatch: got the count {}, expected 0 to {}", count, places->value.numel());
    *out = wrap(dispatch(rows, places->value, count));
  });
}

rt_error* combine_rows(rt_pass* /*pass*/, rt_tensor* input, rt_tensor* places, rt_tensor** out) {
  return guard([&] {
    const at::Tensor rows = for_any_operator(input);
    expect_shape(rows, {-1, -1}, "combine: the input");
    *out = wrap(combine(rows, checked_places(places, -1), {}));
  });
}

}  // namespace

rt_experts_extension experts_extension() {
  return {
      sizeof(rt_experts_extension),
      [](rt_pass* pass, const rt_experts* layer, rt_tensor** out) {
        return guard([&] { run_experts(*static_cast<Pass*>(pass), widen(layer), out); });
      },
      [](rt_pass* pass, const rt_grouped_linear* layer, rt_tensor** outputs) {
        return guard([&] {
          for (const at::Tensor& output :
               run_grouped_linear(*static_cast<Pass*>(pass), widen(layer)))
            *outputs++ = wrap(output);
        });
      },
      keep_tensor,
      [](rt_layout* layout, int32_t parameter, uint32_t axes, const char* channel, rt_group** out) {
        return guard([&] {
          *out = &static_cast<Layout*>(layout)->parameter_group(parameter, axes,
                                                                channel != nullptr ? channel : "");
        });
      },
      [](rt_tensor* counts, rt_tensor** out) {
        return guard([&] { *out = wrap(read_counts(counts->value.detach())); });
      },
      dispatch_rows,
      combine_rows};
}

}  // namespace runtime
