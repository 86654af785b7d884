#pragma once

#include <runtime/abi.h>

#include "ops/differentiable.h"
#include "plugin/call.h"

namespace runtime {

// A custom autograd function of a plugin. Its copies share the plugin's state, and the last one
// destroys it.
class PluginFunction {
 public:
  explicit PluginFunction(const rt_function* function);

  const rt_function& declared() const { return function_; }
  Tensors forward(const Tensors& inputs) const;
  Tensors backward(const Tensors& gradients) const;
  // Calls `differentiable`, or `differentiable_collective` if the function communicates.
  Tensors record(const Tensors& inputs, const std::function<ForwardResult()>& forward,
                 BackwardFunction backward) const {
    return (function_.collective != 0 ? differentiable_collective : differentiable)(
        inputs, forward, std::move(backward));
  }

 private:
  rt_function function_;
  CallSite caller_;
  std::shared_ptr<void> state_;
};

}  // namespace runtime
