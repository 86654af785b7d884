// Compares tensors with their references, by the definition of a match in docs/architecture.md.
#pragma once

#include <ATen/core/Tensor.h>

#include <string>
#include <vector>

namespace runtime {

class TensorErrors {
 public:
  static constexpr double kLimit = 1e-3;

  void add(const std::string& name, const at::Tensor& got, const at::Tensor& expected);

  double worst() const;
  // Returns "NAME differs by 1.2e-02" for the first tensor over the limit, or "" if there is none.
  std::string first() const;

 private:
  struct Norms {
    std::string name;
    double size, difference;
  };

  double relative_error(const Norms& norms) const;

  std::vector<Norms> all_;
  double largest_size_ = 0;
};

}  // namespace runtime
