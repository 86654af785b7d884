#include "engine/parallelism.h"

#include <c10/util/ScopeExit.h>

#include "ops/differentiable.h"
#include "plugin/tensor_handle.h"

namespace runtime {
namespace {

[[noreturn]] void refuse_old(const Plugin& strategy, const char* need) {
  refuse(
      "strategy: {} was built against an ABI without {}, which the model uses; rebuild {} with "
      "this runtime's SDK, or choose another strategy",
      strategy.name(), need, strategy.path().string());
}

}  // namespace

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

template <typename Hook>
size_t StrategyChain::remaining_with(Hook rt_strategy_api::* hook) const {
  size_t count = remaining_;
  while (count > 0 && layout_.strategies()[count - 1].api.*hook == nullptr) --count;
  return count;
}

bool StrategyChain::is_last_linear() const {
  return remaining_with(&rt_strategy_api::linear) == 0;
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
  remaining_ = remaining_with(hook);
  if (remaining_ == 0) return false;
  layout_.strategies()[--remaining_].call(hook, name, &pass, &layer, out);
  return true;
}

template <typename Hook, typename Layer>
bool StrategyChain::call_with(OpenCall& open, OpenCall call, Hook rt_strategy_api::* hook,
                              const char* name, rt_pass& pass, const Layer& layer,
                              rt_tensor** out) {
  const size_t count = remaining_with(hook);
  if (count == 0) return false;
  call.strategy = &layout_.strategies()[count - 1].instance->plugin();
  const auto restore =
      c10::make_scope_exit([&, outer = std::exchange(open, call)] { open = outer; });
  call_next(hook, name, pass, layer, out);
  // A strategy that computed the layer itself has ignored the fields that it does not know.
  if (!open.is_passed_on && call.strategy->descriptor().abi_minor == 0 &&
      (call.softcap != 0 || call.dropout != 0)) {
    release(std::exchange(*out, nullptr));
    refuse_old(*call.strategy, call.dropout != 0 ? "attention dropout" : "softcaps");
  }
  return true;
}

rt_attention StrategyChain::complete(const rt_attention* given) {
  rt_attention layer = widen(given);
  attention_.is_passed_on = true;
  if (given->struct_size > offsetof(rt_attention, softcap)) return layer;
  // The mask depends on the model's head numbers, and the strategy may have chosen some heads.
  if (attention_.dropout != 0) refuse_old(*attention_.strategy, "attention dropout");
  layer.softcap = attention_.softcap;
  return layer;
}

rt_linear_cross_entropy StrategyChain::complete(const rt_linear_cross_entropy* given) {
  rt_linear_cross_entropy layer = widen(given);
  loss_.is_passed_on = true;
  if (given->struct_size <= offsetof(rt_linear_cross_entropy, softcap))
    layer.softcap = loss_.softcap;
  return layer;
}

bool StrategyChain::intercept(rt_pass& pass, const rt_embedding& layer, rt_tensor** out) {
  return call_next(&rt_strategy_api::embedding, "embedding", pass, layer, out);
}

bool StrategyChain::intercept(rt_pass& pass, const rt_linear& layer, rt_tensor** out) {
  return call_next(&rt_strategy_api::linear, "linear", pass, layer, out);
}

bool StrategyChain::intercept(rt_pass& pass, const rt_experts& layer, rt_tensor** out) {
  return call_next(&rt_strategy_api::experts, "experts", pass, layer, out);
}

bool StrategyChain::intercept(rt_pass& pass, const rt_attention& layer, rt_tensor** out) {
  return call_with(attention_, {layer.softcap, layer.dropout}, &rt_strategy_api::attention,
                   "attention", pass, layer, out);
}

bool StrategyChain::intercept(rt_pass& pass, const rt_linear_cross_entropy& layer,
                              rt_tensor** out) {
  return call_with(loss_, {layer.softcap}, &rt_strategy_api::linear_cross_entropy,
                   "linear_cross_entropy", pass, layer, out);
}

}  // namespace runtime
