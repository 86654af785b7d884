#pragma once

#include <set>

#include "device/device.h"
#include "model/box.h"

namespace runtime {

// A box of a parameter that this rank stores.
struct Piece {
  Box box;        // in the whole parameter
  int64_t start;  // of its first element, in the rank's flat tensors
};

// Along `dimension`, this rank computes with only these ranges of a parameter, joined in order.
struct Split {
  int32_t dimension = 0;
  std::vector<rt_range> ranges;
};

// A parameter on this rank. The tensors are those of rt_placement.
struct Parameter {
  Parameter(int32_t index, const rt_parameter& declaration, bool trainable, const Device& device);

  void apply_split(uint32_t axis, Split ranges);
  // This rank's share of a declared segment.
  int64_t local_size(int32_t segment) const;

  // For a parameter that no strategy places: the host keeps all of it.
  void place_whole(const Device& device);
  // These act only on a gradient that the host keeps. Opening gives a blank one, unless it is open.
  void open_own_gradient();
  void close_own_gradient(bool free);
  // Adds what autograd left on `value` to the gradient, which is then no longer blank.
  void collect_gradient() const;

  // Checks the tensors once they are set, and works out the pieces.
  void finish_placing();
  bool is_split() const { return local_shape != shape_of(declaration); }
  bool is_placed() const { return value.defined(); }
  bool is_offloaded() const { return master.device() != value.device(); }
  // A piece's elements in `flat`, which is `master` or a tensor like it.
  at::Tensor view(const at::Tensor& flat, const Piece& piece) const;

  int32_t index;
  const rt_parameter& declaration;
  std::string name;
  bool trainable;
  Split split;
  Shape local_shape;
  std::set<int32_t> stages;  // of the pipeline, that have it
  bool present = true;       // on this rank's stage
  int32_t first_unit = -1;   // the last to add to its gradient
  c10::ScalarType compute_type;
  c10::ScalarType master_type;  // also that of the gradients

  at::Tensor value, gradient;
  // It stands for zeros, whatever it holds, so the first product overwrites it and saves two
  // passes.
  mutable bool gradient_is_blank = false;
  int64_t offset = 0;
  at::Tensor master, master_gradient, working;
  uint32_t split_axes = 0, summed_axes = 0;

  std::vector<Piece> pieces;
  // Of the ranks that store the same elements, this one counts them and saves them.
  bool is_first_copy = false;

 private:
  void add_pieces(const Box& local_box);

  bool owns_gradient_ = false, gradient_open_ = false;
};

using Parameters = std::vector<Parameter>;

// The part of `tensor`, which holds the box `held`, that lies in the smaller box `wanted`.
at::Tensor slice(at::Tensor tensor, const Box& held, const Box& wanted);

}  // namespace runtime
