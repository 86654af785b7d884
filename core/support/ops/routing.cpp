// Sorts rows by expert, and adds the experts' outputs up again.
#include <ATen/ops/arange.h>
#include <ATen/ops/constant_pad_nd.h>
#include <ATen/ops/ones.h>
#include <ATen/ops/zeros.h>

#include <numeric>

#include "device/span.h"
#include "kernels/cuda/combine.h"
#include "ops/cuda_kernels.h"
#include "ops/experts.h"

namespace runtime {
namespace {

cuda::Choices describe_choices(const at::Tensor& places, const at::Tensor& weights,
                               int64_t sorted_rows) {
  return {places.size(0), places.size(1), sorted_rows, places.const_data_ptr<int64_t>(),
          floats(weights)};
}

at::Tensor combine_forward(const at::Tensor& sorted, const at::Tensor& places,
                           const at::Tensor& weights) {
  const int64_t width = sorted.size(1);
  at::Tensor result = at::empty({places.size(0), width}, sorted.options());
  if (device().is_dry()) return result;
  const cuda::Choices choices = describe_choices(places, weights, sorted.size(0));
  if (device().uses_cuda_kernels()) {
    launch_on(cuda::Combine{choices, width, address(sorted), address(result)}, width, {sorted});
    return result;
  }
  const float* terms = floats(sorted);
  in_parallel(choices.rows, choices.per_row * width, [&](int64_t begin, int64_t end) {
    for (int64_t row = begin; row < end; ++row) {
      float* sum = floats(result, row * width);
      bool has_term = false;
      for (int64_t i = row * choices.per_row; i < (row + 1) * choices.per_row; ++i) {
        if (!choices.is_kept(i)) continue;
        kernels::scale_row(width, terms + choices.places[i] * width, choices.weight(i),
                           std::exchange(has_term, true), sum);
      }
      if (!has_term) std::fill_n(sum, width, 0);
    }
  });
  return result;
}

// Returns the gradients of the `count` sorted rows and, if `sorted` is defined, of the weights.
Tensors combine_backward(const at::Tensor& gradient, const at::Tensor& places,
                         const at::Tensor& weights, const at::Tensor& sorted, int64_t count) {
  const int64_t width = gradient.size(1);
  Tensors results{at::empty({count, width}, gradient.options()), {}};
  if (sorted.defined())
    results[1] = count > 0 ? empty_as(weights) : weights.new_zeros(weights.sizes());
  if (device().is_dry() || count == 0) return results;
  const cuda::Choices choices = describe_choices(places, weights, count);
  if (device().uses_cuda_kernels()) {
    launch_on(cuda::CombineBackward{choices, width, address(gradient), address(sorted),
                                    address(results[0]), floats(results[1])},
              width, {gradient, sorted});
    return results;
  }
  const float *upstream = floats(gradient), *terms = floats(sorted);
  float *of_terms = floats(results[0]), *of_weights = floats(results[1]);
  in_parallel(places.numel(), width, [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) {
      const float* row = upstream + i / choices.per_row * width;
      if (terms != nullptr)
        of_weights[i] =
            choices.is_kept(i) ? kernels::dot(width, row, terms + choices.places[i] * width) : 0;
      if (choices.is_kept(i))
        kernels::scale_row(width, row, choices.weight(i), false,
                           of_terms + choices.places[i] * width);
    }
  });
  return results;
}

bool has_kernel(const at::Tensor& rows) {
  return device().uses_cuda_kernels() ? fusable_in_cuda({rows}) : fusable({rows});
}

at::Tensor positions_like(const at::Tensor& flat) {
  return at::arange(flat.size(0), flat.options());
}

}  // namespace

ExpertGroups::ExpertGroups(std::vector<int64_t> counts)
    : state_(
          std::make_shared<State>(std::ssize(counts), std::reduce(counts.begin(), counts.end()))) {
  state_->counts = std::move(counts);
}

ExpertGroups::ExpertGroups(const at::Tensor& choices, int64_t experts)
    : state_(std::make_shared<State>(experts, choices.numel())) {
  // On a GPU, bincount would wait for the device.
  state_->device_counts =
      at::zeros({experts}, choices.options())
          .scatter_add_(0, choices.flatten(), at::ones({1}, choices.options()).expand({rows()}));
}

const std::vector<int64_t>& ExpertGroups::counts() const {
  std::vector<int64_t>& counts = state_->counts;
  if (!counts.empty()) return counts;
  const at::Tensor read = keep_for_recomputation([&] { return read_counts(device_counts()); });
  for (int64_t i = 0; i < size(); ++i)
    counts.push_back(read.defined() ? read.const_data_ptr<int64_t>()[i] : (rows() + i) / size());
  return counts;
}

const at::Tensor& ExpertGroups::device_counts() const {
  if (!state_->device_counts.defined())
    state_->device_counts = to_device(host_tensor(state_->counts));
  return state_->device_counts;
}

const at::Tensor& ExpertGroups::ends() const {
  if (!state_->ends.defined()) state_->ends = device_counts().cumsum(0, at::kInt);
  return state_->ends;
}

at::Tensor read_counts(const at::Tensor& counts) {
  if (device().is_dry()) return {};
  const Span waiting("planned wait for", "the experts' counts");
  return to_main_memory(counts).clone(at::MemoryFormat::Contiguous);
}

at::Tensor places_of(const at::Tensor& choices, int64_t experts) {
  if (device().is_dry()) return empty_as(choices);
  const at::Tensor order = choices.flatten().remainder(experts + 1).argsort(/*stable=*/true, 0);
  return empty_as(order).scatter_(0, order, positions_like(order)).view(choices.sizes());
}

at::Tensor dispatch(const at::Tensor& input, const at::Tensor& given_places, int64_t count) {
  const at::Tensor places = dense(given_places);
  if (!has_kernel(input)) {
    const at::Tensor flat = places.flatten();
    const at::Tensor choices = at::zeros({count + 1}, flat.options())
                                   .scatter_(0, flat.clamp(0, count), positions_like(flat));
    // The backward pass then sums in fp32.
    return input.to(at::promote_types(input.scalar_type(), at::kFloat))
        .index_select(0, choices.narrow(0, 0, count).floor_divide(places.size(1)))
        .to(input.dtype());
  }
  return differentiable(
      {input},
      [&] {
        return ForwardResult{{combine_backward(dense(input), places, {}, {}, count)[0]}, {places}};
      },
      [](const Tensors& saved, const Tensors& gradients) {
        return Tensors{combine_forward(dense(gradients[0]), saved[0], {})};
      })[0];
}

at::Tensor combine(const at::Tensor& sorted, const at::Tensor& given_places,
                   const at::Tensor& weights) {
  const at::Tensor places = dense(given_places);
  const int64_t count = sorted.size(0);
  if (!has_kernel(sorted)) {
    const at::Tensor terms = at::constant_pad_nd(sorted, {0, 0, 0, 1})
                                 .index_select(0, places.flatten().clamp(0, count))
                                 .view({places.size(0), places.size(1), sorted.size(1)});
    return (weights.defined() ? terms.mul(weights.unsqueeze(2)) : terms).sum(1).to(sorted.dtype());
  }
  const auto forward = [&] {
    const at::Tensor terms = dense(sorted), factors = dense(weights);
    return ForwardResult{{combine_forward(terms, places, factors)},
                         {places, factors, needs_gradient(weights) ? terms : at::Tensor()}};
  };
  return differentiable(
      {sorted, weights}, forward, [count](const Tensors& saved, const Tensors& gradients) {
        return combine_backward(dense(gradients[0]), saved[0], saved[1], saved[2], count);
      })[0];
}

}  // namespace runtime
