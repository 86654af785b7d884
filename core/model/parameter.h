#pragma once

#include "device/device.h"
#include "model/box.h"

namespace runtime {

// A box of a parameter that this rank stores.
struct Piece {
  Box box;        // in the whole parameter
  int64_t start;  // of its first element, in the rank's flat tensors
};

// A parameter on this rank. The tensors are those of rt_placement.
struct Parameter {
  Parameter(const rt_parameter& declaration, bool trainable);

  // Checks the tensors once they are set, and works out the pieces.
  void finish_placing();
  bool is_placed() const { return value.defined(); }
  // A piece's elements in `flat`, which is `master` or a tensor like it.
  at::Tensor view(const at::Tensor& flat, const Piece& piece) const;

  const rt_parameter& declaration;
  std::string name;
  bool trainable;
  Shape local_shape;
  c10::ScalarType compute_type, master_type, gradient_type;

  at::Tensor value, gradient;
  int64_t offset = 0;
  at::Tensor master, master_gradient, working;
  uint32_t split_axes = 0, summed_axes = 0;

  std::vector<Piece> pieces;
  // Of the ranks that store the same elements, this one counts them and saves them.
  bool is_first_copy = true;
};

using Parameters = std::vector<Parameter>;

// The part of `tensor`, which holds the box `held`, that lies in the smaller box `wanted`.
at::Tensor slice(at::Tensor tensor, const Box& held, const Box& wanted);

}  // namespace runtime
