// Implements the extension for sums over the global batch, and the metrics and state that they
// feed.
#include "bindings/tables.h"
#include "engine/pass.h"

namespace runtime {
namespace {

template <typename Declaration>
rt_error* declare_for_sums(rt_blueprint* blueprint, const Declaration* declaration) {
  return guard([&] { static_cast<Blueprint*>(blueprint)->add(widen(declaration)); });
}

}  // namespace

rt_sums_extension sums_extension() {
  return {sizeof(rt_sums_extension),
          declare_for_sums<rt_sum>,
          declare_for_sums<rt_metric>,
          declare_for_sums<rt_state>,
          [](rt_pass* pass, int32_t sum, const rt_stream* stream, rt_tensor* values) {
            return guard([&] {
              static_cast<Pass*>(pass)->add_to_sum(sum, stream, for_any_operator(values));
            });
          },
          declare_for_sums<rt_row_metric>,
          [](rt_pass* pass, int32_t metric, const rt_stream* stream, rt_tensor* values) {
            return guard([&] {
              static_cast<Pass*>(pass)->add_rows(metric, stream, for_any_operator(values));
            });
          }};
}

}  // namespace runtime
