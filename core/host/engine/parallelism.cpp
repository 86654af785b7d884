#include "engine/parallelism.h"

#include <c10/util/ScopeExit.h>

#include "ops/differentiable.h"

namespace runtime {

void StrategyChain::split_rows(Stream& stream) const {
  const Mesh& mesh = layout_.mesh();
  for (const uint32_t axis : {RT_AXIS_CONTEXT, RT_AXIS_TENSOR}) {
    for (const Strategy& strategy : layout_.strategies()) {
      if ((strategy.axes & axis) == 0) continue;
      const Rows& rows = stream.rows();
      std::vector<int32_t> owners(rows.count(), -1);
      strategy.call(&rt_strategy_api::split_rows, "split_rows", rows.spans().data(),
                    std::ssize(rows.spans()), owners.data());
      if (std::ranges::any_of(
              owners, [&](int32_t owner) { return owner < 0 || owner >= mesh.size(axis); })) {
        fail("plugin {}: split_rows must give every row to one of {} ranks",
             strategy.instance->plugin().name(), mesh.size(axis));
      }
      stream.split(axis, mesh.index(axis), owners);
    }
  }
}

at::Tensor StrategyChain::gather_rows(rt_pass& /*pass*/, const Stream& stream,
                                      const at::Tensor& rows) {
  if (layout_.mesh().size(kRowAxes) == 1) return rows;

  // Each row is zero on all ranks but one, so an all-reduce gathers them. It is its own adjoint.
  Shape shape = rows.sizes().vec();
  shape[0] = stream.starts().back();
  const at::Tensor spread = rows.new_zeros(shape).index_copy(0, stream.rows().places(), rows);
  const auto sum = [&group = layout_.communicator().along(kRowAxes)](const at::Tensor& part) {
    const at::Tensor total = part.clone(at::MemoryFormat::Contiguous);
    if (total.numel() > 0) group.all_reduce(total).wait();
    return Tensors{total};
  };
  return differentiable_collective(
      {spread}, [&] { return ForwardResult{sum(spread)}; },
      [sum](const Tensors& /*saved*/, const Tensors& gradients) { return sum(gradients[0]); })[0];
}

bool StrategyChain::is_last_linear() const {
  return std::ranges::none_of(std::span(layout_.strategies()).first(remaining_),
                              [](const Strategy& s) { return s.api.linear != nullptr; });
}

bool StrategyChain::intercepts_loss() const {
  return std::ranges::any_of(layout_.strategies(), [](const Strategy& s) {
    return s.api.linear_cross_entropy != nullptr;
  });
}

template <typename Hook, typename Layer>
bool StrategyChain::call_next(Hook rt_strategy_api::* hook, const char* name, rt_pass& pass,
                              const Layer& layer, rt_tensor** out) {
  const auto restore = c10::make_scope_exit([this, outer = remaining_] { remaining_ = outer; });
  while (remaining_ > 0) {
    const Strategy& strategy = layout_.strategies()[--remaining_];
    if (strategy.api.*hook == nullptr) continue;
    strategy.call(hook, name, &pass, &layer, out);
    return true;
  }
  return false;
}

bool StrategyChain::intercept(rt_pass& pass, const rt_embedding& layer, rt_tensor** out) {
  return call_next(&rt_strategy_api::embedding, "embedding", pass, layer, out);
}

bool StrategyChain::intercept(rt_pass& pass, const rt_linear& layer, rt_tensor** out) {
  return call_next(&rt_strategy_api::linear, "linear", pass, layer, out);
}

bool StrategyChain::intercept(rt_pass& pass, const rt_attention& layer, rt_tensor** out) {
  return call_next(&rt_strategy_api::attention, "attention", pass, layer, out);
}

bool StrategyChain::intercept(rt_pass& pass, const rt_linear_cross_entropy& layer,
                              rt_tensor** out) {
  return call_next(&rt_strategy_api::linear_cross_entropy, "linear_cross_entropy", pass, layer,
                   out);
}

}  // namespace runtime
