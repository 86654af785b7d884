#include "device/cudnn.h"

#include <ATen/cudnn/Handle.h>
#include <ATen/ops/empty.h>
#include <cudnn_frontend.h>

#include <map>

#include "base/error.h"

namespace runtime::cudnn {
namespace {

namespace frontend = cudnn_frontend;
using frontend::DataType_t;
using Node = std::shared_ptr<frontend::graph::Tensor_attributes>;
using Member = at::Tensor AttentionTensors::*;

void check(frontend::error_t status) {
  if (status.is_bad())
    fail("cuDNN's attention failed: {}; set run.cudnn_attention=false", status.get_message());
}

// One pass of attention, as a graph that cuDNN has compiled.
class Plan {
 public:
  Plan(const AttentionShape& shape, bool is_backward) : shape_(shape) {
    using T = AttentionTensors;
    graph_.set_io_data_type(shape.type == at::kHalf ? DataType_t::HALF : DataType_t::BFLOAT16)
        .set_intermediate_data_type(DataType_t::FLOAT)
        .set_compute_data_type(DataType_t::FLOAT);
    const Rows queries{shape.heads, shape.head_size, offsets(&T::query_offsets)},
        keys{shape.kv_heads, shape.head_size, offsets(&T::key_offsets)},
        log_sums{shape.heads, 1, offsets(&T::log_sum_offsets)};
    const Node query = input(&T::query, queries), key = input(&T::key, keys),
               value = input(&T::value, keys);
    if (!is_backward) {
      const auto [output, statistics] = graph_.sdpa(
          query, key, value, masked<frontend::graph::SDPA_attributes>().set_generate_stats(true));
      bind(output, &T::output, queries)->set_output(true);
      bind(statistics, &T::log_sums, log_sums)->set_output(true).set_data_type(DataType_t::FLOAT);
      return;
    }
    const Node statistics = input(&T::log_sums, log_sums);
    statistics->set_data_type(DataType_t::FLOAT);
    const auto [of_query, of_key, of_value] =
        graph_.sdpa_backward(query, key, value, input(&T::output, queries),
                             input(&T::output_gradient, queries), statistics,
                             masked<frontend::graph::SDPA_backward_attributes>()
                                 .set_max_total_seq_len_q(shape.rows)
                                 .set_max_total_seq_len_kv(shape.rows));
    bind(of_query, &T::query_gradient, queries)->set_output(true);
    bind(of_key, &T::key_gradient, keys)->set_output(true);
    bind(of_value, &T::value_gradient, keys)->set_output(true);
  }

  void compile() { check(graph_.build(at::native::getCudnnHandle(), {frontend::HeurMode_t::A})); }

  void run(const AttentionTensors& tensors) const {
    std::unordered_map<Node, void*> addresses;
    for (const auto& [node, member] : bound_) addresses[node] = (tensors.*member).data_ptr();
    const at::Tensor workspace =
        at::empty({graph_.get_workspace_size()}, tensors.query.options().dtype(at::kByte));
    check(graph_.execute(at::native::getCudnnHandle(), addresses, workspace.data_ptr()));
  }

 private:
  struct Rows {
    int64_t heads, size;
    Node offsets;
  };

  Node vector(Member member, int64_t count, DataType_t type) {
    const Node node = graph_.tensor(frontend::graph::Tensor_attributes()
                                        .set_dim({count, 1, 1, 1})
                                        .set_stride({1, 1, 1, 1})
                                        .set_data_type(type));
    return bound_.emplace_back(node, member).first;
  }
  Node offsets(Member member) { return vector(member, shape_.segments + 1, DataType_t::INT64); }

  // cuDNN is told that each segment may have all the rows. The ragged offsets replace the first
  // stride.
  Node bind(const Node& node, Member member, const Rows& rows) {
    const int64_t width = rows.heads * rows.size;
    node->set_dim({shape_.segments, rows.heads, shape_.rows, rows.size})
        .set_stride({shape_.rows * width, rows.size, width, 1})
        .set_ragged_offset(rows.offsets);
    return bound_.emplace_back(node, member).first;
  }
  Node input(Member member, const Rows& rows) {
    return bind(graph_.tensor(frontend::graph::Tensor_attributes()), member, rows);
  }

  template <typename Attributes>
  Attributes masked() {
    Attributes attributes;
    attributes.set_attn_scale(static_cast<float>(shape_.scale))
        .set_padding_mask(true)
        .set_seq_len_q(vector(&AttentionTensors::query_counts, shape_.segments, DataType_t::INT32))
        .set_seq_len_kv(vector(&AttentionTensors::key_counts, shape_.segments, DataType_t::INT32));
    if (shape_.causal) {
      attributes.set_diagonal_alignment(frontend::DiagonalAlignment_t::BOTTOM_RIGHT)
          .set_diagonal_band_right_bound(0);
    }
    if (shape_.window > 0) attributes.set_diagonal_band_left_bound(static_cast<int>(shape_.window));
    return attributes;
  }

  AttentionShape shape_;
  frontend::graph::Graph graph_;
  std::vector<std::pair<Node, Member>> bound_;
};

}  // namespace

void attend(const AttentionShape& shape, const AttentionTensors& tensors) {
  // The plans must not be destroyed after CUDA is.
  static auto& plans = *new std::map<std::pair<AttentionShape, bool>, Plan>;
  const bool is_backward = tensors.output_gradient.defined();
  const auto [entry, is_new] = plans.try_emplace({shape, is_backward}, shape, is_backward);
  if (is_new) entry->second.compile();
  entry->second.run(tensors);
}

}  // namespace runtime::cudnn
