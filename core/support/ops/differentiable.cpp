#include "ops/differentiable.h"

#include <ATen/ops/empty.h>
#include <c10/util/ScopeExit.h>
#include <torch/csrc/autograd/autograd.h>
#include <torch/csrc/autograd/custom_function.h>

#include "base/error.h"

namespace runtime {
namespace {

using torch::autograd::AutogradContext;

thread_local Tape* active_tape = nullptr;

struct Closure : torch::CustomClassHolder {
  const std::function<ForwardResult()>* forward = nullptr;
  BackwardFunction backward;
  std::vector<size_t> defined_inputs;
};

struct Differentiable : torch::autograd::Function<Differentiable> {
  static Tensors forward(AutogradContext* context, at::TensorList /*inputs*/,
                         const c10::intrusive_ptr<Closure>& closure) {
    ForwardResult result = (*closure->forward)();
    context->set_materialize_grads(!result.skips_unused);
    context->save_for_backward(std::move(result.saved));
    context->saved_data["closure"] = c10::IValue::make_capsule(closure);
    return std::move(result.outputs);
  }

  static Tensors backward(AutogradContext* context, const Tensors& gradients) {
    auto& closure = static_cast<Closure&>(*context->saved_data["closure"].toCapsule());
    // The closure runs once, and then releases what it captured.
    const Tensors all =
        std::exchange(closure.backward, nullptr)(context->get_saved_variables(), gradients);
    Tensors defined;
    for (const size_t input : closure.defined_inputs) defined.push_back(all.at(input));
    defined.emplace_back();  // for the closure
    return defined;
  }
};

// Autograd runs it after the node that accumulates a leaf's gradient, even an undefined one.
struct AfterLeaf : torch::autograd::FunctionPostHook {
  explicit AfterLeaf(std::function<void()> callback) : callback(std::move(callback)) {}
  Tensors operator()(const Tensors& outputs, const Tensors& /*inputs*/) override {
    callback();
    return outputs;
  }

  std::function<void()> callback;
};

[[noreturn]] void fail_on_other_layers() {
  fail("the unit called different layers during recomputation than in its forward pass");
}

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

Tensors differentiable_collective(const Tensors& inputs,
                                  const std::function<ForwardResult()>& forward,
                                  BackwardFunction backward) {
  // The root is an extra output with no elements, so that it keeps no memory alive.
  Tensors outputs = differentiable(
      inputs,
      [&] {
        ForwardResult result = forward();
        result.outputs.push_back(at::empty({0}, device().options(at::kFloat)));
        return result;
      },
      [backward = std::move(backward)](const Tensors& saved, const Tensors& gradients) {
        return backward(saved, {gradients.begin(), gradients.end() - 1});
      });
  if (active_tape != nullptr && outputs.back().requires_grad())
    active_tape->collectives.push_back(outputs.back());
  outputs.pop_back();
  return outputs;
}

std::shared_ptr<void> Tape::activate() {
  return {this,
          [outer = std::exchange(active_tape, this)](void* /*tape*/) { active_tape = outer; }};
}

Tensors compute_or_replay(const std::function<Tensors()>& compute) {
  if (active_tape == nullptr || active_tape->mode == Tape::kCompute) return compute();
  std::deque<Tape::Kept>& kept = active_tape->kept;
  if (active_tape->mode == Tape::kKeep) {
    Tensors results = compute();
    kept.push_back({{}, versions_of(results)});
    for (const at::Tensor& result : results) kept.back().tensors.push_back(result.detach());
    return results;
  }
  if (kept.empty()) fail_on_other_layers();
  Tape::Kept next = std::move(kept.front());
  kept.pop_front();
  // If the model changed a saved result in place, it is no longer the layer's result.
  return versions_of(next.tensors) == next.versions ? std::move(next.tensors) : compute();
}

at::Tensor keep_for_recomputation(const std::function<at::Tensor()>& make) {
  if (active_tape != nullptr && active_tape->is_recomputing) {
    if (active_tape->choices.empty()) fail_on_other_layers();
    at::Tensor kept = std::move(active_tape->choices.front());
    active_tape->choices.pop_front();
    return kept;
  }
  Tape* tape = std::exchange(active_tape, nullptr);  // Recomputation skips all that `make` does.
  const auto restore = c10::make_scope_exit([tape] { active_tape = tape; });
  const c10::NoGradGuard no_autograd;
  at::Tensor made = make();
  if (!made.defined()) return tape != nullptr ? tape->choices.emplace_back() : made;
  // The caller may change its tensor in place.
  if (tape != nullptr) tape->choices.push_back(made.clone());
  return made.detach();
}

void run_backward(const Tensors& roots, const Tensors& gradients, const Tensors& leaves,
                  const std::function<void(size_t)>& on_leaf) {
  // Other micro-batches' graphs share the accumulators, so the hooks last only for this call.
  std::vector<std::shared_ptr<void>> hooks;
  for (size_t i = 0; i < leaves.size(); ++i) {
    const auto accumulator = torch::autograd::impl::try_get_grad_accumulator(leaves[i]);
    if (!accumulator) continue;
    const auto key =
        accumulator->add_post_hook(std::make_unique<AfterLeaf>([&, i] { on_leaf(i); }));
    hooks.emplace_back(nullptr, [=](void* /*none*/) { accumulator->del_post_hook(key); });
  }
  if (!roots.empty()) torch::autograd::backward(roots, gradients);
}

int64_t versions_of(const Tensors& tensors) {
  int64_t sum = 0;
  for (const at::Tensor& tensor : tensors) sum += tensor._version();
  return sum;
}

}  // namespace runtime
