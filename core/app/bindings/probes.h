// Where `runtime check` steps in between a plugin and the host. Both are empty in any other
// command.
#pragma once

#include <functional>
#include <vector>

namespace at {
class Tensor;
}  // namespace at

namespace runtime {

struct Probes {
  using Tensors = std::vector<at::Tensor>;
  using Apply = std::function<Tensors(const Tensors& inputs)>;

  // Before a host function that returns an error, and takes over nothing. If this throws, it fails.
  std::function<void(const char* name)> before_host_call;
  // In place of a plugin's differentiable function. It calls `apply` once.
  std::function<Tensors(const Tensors& inputs, const Apply& apply)> around_function;
};

inline Probes probes;

}  // namespace runtime
