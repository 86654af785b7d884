#pragma once

#include <runtime/overlap.hpp>

namespace ep {

// A differentiable all-to-all of rows, which overlaps whatever runs between its start and `finish`.
// The backward pass sends the gradients back during the backward pass of that same work.
class Exchange {
 public:
  // Each tensor has sent[i] rows for rank i, and gets received[i] rows from it.
  Exchange(const rt::Group& group, const rt::Tensors& tensors, rt::Shape sent, rt::Shape received);
  // Passes the tensors on without communicating.
  explicit Exchange(rt::Tensors tensors) : tensors_(std::move(tensors)) {}

  // Call this once.
  rt::Tensors finish();

 private:
  class Transfer;
  class Start;
  class Finish;

  std::shared_ptr<Transfer> transfer_;
  rt::Tensors tensors_;  // with a transfer, one without elements that links Start to Finish
};

}  // namespace ep
