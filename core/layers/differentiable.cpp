#include "layers/differentiable.h"

#include <torch/csrc/autograd/autograd.h>
#include <torch/csrc/autograd/custom_function.h>

namespace runtime {
namespace {

using torch::autograd::AutogradContext;

struct Closure : torch::CustomClassHolder {
  const std::function<ForwardResult()>* forward = nullptr;
  BackwardFunction backward;
  std::vector<size_t> defined_inputs;
};

struct Differentiable : torch::autograd::Function<Differentiable> {
  static Tensors forward(AutogradContext* context, at::TensorList /*inputs*/,
                         const c10::intrusive_ptr<Closure>& closure) {
    ForwardResult result = (*closure->forward)();
    context->save_for_backward(std::move(result.saved));
    context->saved_data["closure"] = c10::IValue::make_capsule(closure);
    return std::move(result.outputs);
  }

  static Tensors backward(AutogradContext* context, const Tensors& gradients) {
    auto& closure = static_cast<Closure&>(*context->saved_data["closure"].toCapsule());
    // Run once, and let go of what it holds.
    const Tensors all =
        std::exchange(closure.backward, nullptr)(context->get_saved_variables(), gradients);
    Tensors defined;
    for (const size_t input : closure.defined_inputs) defined.push_back(all.at(input));
    defined.emplace_back();  // for the closure
    return defined;
  }
};

}  // namespace

Tensors differentiable(const Tensors& inputs, const std::function<ForwardResult()>& forward,
                       BackwardFunction backward) {
  if (!at::GradMode::is_enabled()) return forward().outputs;
  const auto closure = c10::make_intrusive<Closure>();
  closure->forward = &forward;
  closure->backward = std::move(backward);
  Tensors defined;
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (!inputs[i].defined()) continue;
    defined.push_back(inputs[i]);
    closure->defined_inputs.push_back(i);
  }
  return Differentiable::apply(at::TensorList(defined), closure);
}

void run_backward(const Tensors& roots, const Tensors& gradients) {
  if (!roots.empty()) torch::autograd::backward(roots, gradients);
}

}  // namespace runtime
