// Operations with a hand-written backward pass. Only this file's source includes autograd's heavy
// headers.
#pragma once

#include <functional>

#include "device/device.h"

namespace runtime {

struct ForwardResult {
  Tensors outputs;
  Tensors saved;  // autograd checks that these are not changed before the backward pass
};

// Gives one gradient per input; an undefined one is zero.
using BackwardFunction = std::function<Tensors(const Tensors& saved, const Tensors& gradients)>;

// Both functions run without autograd. Undefined inputs are allowed.
Tensors differentiable(const Tensors& inputs, const std::function<ForwardResult()>& forward,
                       BackwardFunction backward);

void run_backward(const Tensors& roots, const Tensors& gradients);

}  // namespace runtime
