// `runtime check` uses these hooks to intercept a plugin's calls. Other commands leave them empty.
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

  // Runs before a host function that can fail safely. If the hook throws, that function fails.
  std::function<void(const char* name)> before_host_call;
  // Runs in place of a plugin's differentiable function, and must call `apply` once.
  std::function<Tensors(const Tensors& inputs, const Apply& apply)> around_function;
};

inline Probes probes;

}  // namespace runtime
