// Operations with a hand-written backward pass. Only this file's source includes autograd's heavy
// headers.
#pragma once

#include <deque>
#include <functional>

#include "device/device.h"

namespace runtime {

struct ForwardResult {
  Tensors outputs;
  Tensors saved;  // autograd checks that these are not changed before the backward pass
  // If set, an unused output's gradient is undefined. Otherwise it is filled with zeros.
  bool skips_unused = false;
};

// Returns one gradient per input; an undefined one is zero.
using BackwardFunction = std::function<Tensors(const Tensors& saved, const Tensors& gradients)>;

// Both functions run without autograd. Undefined inputs are allowed.
Tensors differentiable(const Tensors& inputs, const std::function<ForwardResult()>& forward,
                       BackwardFunction backward);

// Does the same for an operation whose backward pass communicates. Autograd skips what it cannot
// reach, so this leaves a root on the tape: then every rank runs the same collectives.
Tensors differentiable_collective(const Tensors& inputs,
                                  const std::function<ForwardResult()>& forward,
                                  BackwardFunction backward);

// Holds what one unit's forward pass records in addition to autograd's graph.
struct Tape {
  enum Mode : uint8_t { kCompute, kKeep, kReplay };
  struct Kept {
    Tensors tensors;
    int64_t versions;
  };

  // Layers use this tape until the result goes out of scope.
  [[nodiscard]] std::shared_ptr<void> activate();

  Mode mode = kCompute;
  std::deque<Kept> kept;
  std::deque<at::Tensor> choices;  // see keep_for_recomputation
  bool is_recomputing = false;
  Tensors collectives;
  bool defers_weight_gradients = false;
};

// Computes results that selective recomputation saves, or takes them from the tape during
// recomputation.
Tensors compute_or_replay(const std::function<Tensors()>& compute);

// Makes a tensor without autograd, which any recomputation then takes from the tape.
at::Tensor keep_for_recomputation(const std::function<at::Tensor()>& make);

// Calls `on_leaf` with an index into `leaves` as soon as that leaf's gradient is complete, unless
// the roots do not depend on it.
void run_backward(const Tensors& roots, const Tensors& gradients, const Tensors& leaves = {},
                  const std::function<void(size_t)>& on_leaf = {});

// Returns the sum of the version counters, which grows if any tensor is changed in place.
int64_t versions_of(const Tensors& tensors);

}  // namespace runtime
