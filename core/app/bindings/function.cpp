// Implements custom autograd functions, whose forward and backward come from a plugin.
#include "bindings/function.h"

#include "bindings/probes.h"
#include "bindings/tables.h"
#include "plugin/tensor_handle.h"

namespace runtime {
namespace {

// Calls one direction of a plugin's function, on detached tensors.
Tensors call(const CallSite& site, rt_error* (*direction)(void*, rt_tensor* const*, rt_tensor**),
             void* state, const Tensors& arguments, int32_t result_count) {
  std::vector<rt_tensor*> given, results(result_count);
  for (const at::Tensor& argument : arguments) {
    given.push_back(argument.defined() ? wrap(argument.detach()) : nullptr);
  }
  Tensors tensors;
  PluginCall::run(site, [&] {
    rt_error* error = direction(state, given.data(), results.data());
    rt_error* bad_handle = guard([&] {
      // Detach the results, or one that the state keeps would form a reference cycle with the
      // graph.
      for (size_t i = 0; error == nullptr && i < results.size(); ++i)
        tensors.push_back(results[i] != nullptr ? take(results[i]).detach() : at::Tensor());
      std::ranges::for_each(given, take);
    });
    if (bad_handle == nullptr) return error;
    delete error;
    return bad_handle;
  });
  return tensors;
}

void apply_function(const PluginFunction& function, rt_tensor* const* handles, rt_tensor** out) {
  Tensors inputs;
  for (const rt_tensor* handle : span_of(handles, function.declared().input_count)) {
    inputs.push_back(for_any_operator(handle));
  }
  const auto apply = [&](const Tensors& given) {
    return function.record(
        given, [&] { return ForwardResult{function.forward(given)}; },
        [function](const Tensors& /*saved*/, const Tensors& gradients) {
          return function.backward(gradients);
        });
  };
  const Tensors outputs =
      probes.around_function ? probes.around_function(inputs, apply) : apply(inputs);
  std::ranges::transform(outputs, out, [](const at::Tensor& output) { return wrap(output); });
}

}  // namespace

PluginFunction::PluginFunction(const rt_function* function)
    : function_(widen(function)),
      caller_(PluginCall::current().value_or(CallSite{"unknown"})),
      state_(function_.state, [caller = caller_, destroy = function_.destroy](void* pointer) {
        PluginCall::destroy({caller.plugin, "a function's destroy", caller.subject}, destroy,
                            pointer);
      }) {
  if (function_.forward == nullptr || function_.backward == nullptr)
    fail("a function needs forward and backward");
}

Tensors PluginFunction::forward(const Tensors& inputs) const {
  Tensors results = call({caller_.plugin, "a function's forward pass"}, function_.forward,
                         state_.get(), inputs, function_.output_count);
  if (!std::ranges::all_of(results, &at::Tensor::defined)) fail("a function left an output null");
  return results;
}

Tensors PluginFunction::backward(const Tensors& gradients) const {
  return call({caller_.plugin, "a function's backward pass", caller_.subject}, function_.backward,
              state_.get(), gradients, function_.input_count);
}

void add_function_apply(rt_host& host) {
  host.function_apply = [](const rt_function* function, rt_tensor* const* inputs, rt_tensor** out) {
    return guard([&] { apply_function(PluginFunction(function), inputs, out); });
  };
}

}  // namespace runtime
