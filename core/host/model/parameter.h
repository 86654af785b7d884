#pragma once

#include <set>

#include "comm/mesh.h"
#include "device/device.h"
#include "model/box.h"

namespace runtime {

// A Piece is a box of a parameter that this rank stores.
struct Piece {
  Box box;        // in the whole parameter
  int64_t start;  // of its first element in the rank's flat tensors
};

// Along `dimension`, this rank computes with only these ranges of a parameter, joined in order.
struct Split {
  int32_t dimension = 0;
  std::vector<rt_range> ranges;
};

// Holds this rank's state of one parameter. rt_placement describes the tensors.
struct Parameter {
  Parameter(int32_t index, const rt_parameter& declaration, bool trainable, const Device& device);

  void apply_split(uint32_t axis, Split ranges);
  // Returns the size of this rank's share of a declared segment.
  int64_t local_size(int32_t segment) const;

  // Allocates the whole parameter, for when no strategy places it.
  void place_whole(const Device& device);
  // These act only on a gradient that the host allocated. Opening a closed one resets it to zero.
  void open_own_gradient();
  void close_own_gradient(bool free);
  // Adds the gradient that autograd left on `value` to the gradient buffer.
  void collect_gradient() const;

  // Checks the tensors once they are set, and computes the pieces.
  void finish_placing();
  bool is_split() const { return local_shape != shape_of(declaration); }
  bool is_placed() const { return value.defined(); }
  // Returns true if no strategy placed it, so the backward pass writes the master gradient itself.
  bool owns_gradient() const { return owns_gradient_; }
  bool is_offloaded() const { return master.device() != value.device(); }
  // Returns a piece's elements in `flat`, which is `master` or has the same layout.
  at::Tensor view(const at::Tensor& flat, const Piece& piece) const;

  int32_t index;
  const rt_parameter& declaration;
  std::string name;
  bool trainable;
  Split split;
  Shape local_shape;
  std::set<int32_t> stages;  // the pipeline stages that have it
  bool present = true;       // on this rank's stage
  int32_t first_unit = -1;   // Its backward pass is the last to add to the gradient.
  c10::ScalarType compute_type;
  c10::ScalarType master_type;  // also the gradients' dtype

  at::Tensor value, gradient;
  // If set, the gradient counts as zero whatever it holds. The first matmul then overwrites it,
  // which saves zeroing and reading it.
  mutable bool gradient_is_unwritten = false;
  int64_t offset = 0;
  at::Tensor master, master_gradient, working;
  Axes partition_axis;           // Ranks along it compute with other parts; see `split`.
  Axes split_axes, summed_axes;  // The first includes `partition_axis`.

  std::vector<Piece> pieces;
  // Among the ranks that store the same elements, only the first counts and saves them.
  bool is_first_copy = false;

 private:
  void add_pieces(const Box& local_box);

  bool owns_gradient_ = false, gradient_open_ = false;
};

using Parameters = std::vector<Parameter>;

// Returns the part of `tensor`, which holds the box `held`, that lies in the smaller box `wanted`.
at::Tensor slice(at::Tensor tensor, const Box& held, const Box& wanted);

}  // namespace runtime
