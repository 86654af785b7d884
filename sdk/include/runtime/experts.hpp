// Mixtures of experts, for models and for strategies. These wrap rt_experts_extension of ABI 1.1,
// which abi.h describes.
#pragma once

#include <runtime/extensions.hpp>
#include <runtime/layers.hpp>
#include <runtime/strategy.hpp>

#include <functional>

namespace rt {

// ---- For models ----

// The segments of a parameter whose first dimension counts experts.
inline std::vector<rt_segment> expert_segments(int64_t experts) {
  return {{0, "experts", experts, 1}};
}

// Returns what `make` gives. A recomputation of the unit gets the same tensor, without a call.
inline Tensor keep(const Pass& pass, std::function<Tensor()> make) {
  const auto call = [](void* context, rt_tensor** out) {
    return guard([&] { *out = detail::self_as<decltype(make)>(context)().release(); });
  };
  return Tensor::from(detail::mixtures().keep, pass.get(), +call, &make);
}

// Returns how often each number below `limit` is among the int64 `choices`. Unlike bincount, it
// does not wait for the device.
inline Tensor count_choices(const Tensor& choices, int64_t limit) {
  const Tensor flat = reshape(choices, {choices.numel()});
  return op<"scatter_add">()(zeros({limit}, RT_INT64), 0, flat, op<"ones_like">()(flat));
}

// `choices` and `weights` are [rows, k]. `compute` maps rows that are sorted by expert to their
// outputs, with `grouped_linear` and operators that treat each row alone.
inline Tensor experts(const Stream& rows, const Tensor& input, const Tensor& choices,
                      const Tensor& weights, int64_t expert_count,
                      std::function<Tensor(const Tensor&)> compute) {
  auto layer = detail::layer_on<rt_experts>(rows);
  layer.input = input.get();
  layer.choices = choices.get();
  layer.weights = weights.get();
  layer.expert_count = expert_count;
  layer.compute = [](void* context, rt_pass* /*pass*/, rt_tensor* sorted, rt_tensor** out) {
    return guard([&] {
      *out = detail::self_as<decltype(compute)>(context)(Tensor::borrow(sorted)).release();
    });
  };
  layer.context = &compute;
  return Tensor::from(detail::mixtures().experts, rows.pass(), &layer);
}

// The weight is [experts, N * out, in], and gives N outputs. With several, pass them straight to a
// gated `activation`: auto [gate, up] = grouped_linear<2>(pass, x, gate_and_up);
template <size_t N>
std::array<Tensor, N> grouped_linear(const Pass& pass, const Tensor& input, const Linear& linear) {
  const Tensor weight = pass[linear.weight], bias = pass[linear.bias];
  const rt_grouped_linear layer{sizeof(rt_grouped_linear), input.get(), weight.get(), bias.get(),
                                N};
  std::array<rt_tensor*, N> handles{};
  check(detail::mixtures().grouped_linear(pass.get(), &layer, handles.data()));
  std::array<Tensor, N> outputs;
  for (size_t i = 0; i < N; ++i) outputs[i] = Tensor::adopt(handles[i]);
  return outputs;
}

inline Tensor grouped_linear(const Pass& pass, const Tensor& input, const Linear& linear) {
  return grouped_linear<1>(pass, input, linear)[0];
}

// ---- For strategies ----

inline bool has_experts(const rt_parameter& parameter) {
  return parameter.segment_count > 0 && std::string_view(parameter.segments[0].name) == "experts";
}

// Returns the ranks along `axes` that compute with the same part of the parameter as this one.
inline Group parameter_group(const Layout& layout, int32_t parameter, uint32_t axes,
                             const char* channel = nullptr) {
  rt_group* group = nullptr;
  check(detail::mixtures().parameter_group(layout.get(), parameter, axes, channel, &group));
  return Group(group);
}

inline Tensor call_next(const Stream& rows, const rt_experts& layer) {
  return Tensor::from(detail::mixtures().experts, rows.pass(), &layer);
}

// Waits for the device, and returns a copy in CPU memory. Under `runtime plan`, it is empty.
inline Tensor read_counts(const Tensor& counts) {
  return Tensor::from(detail::mixtures().read_counts, counts.get());
}

// Copies row i of `input` to each row places[i, j] below `count`.
inline Tensor dispatch(const Pass& pass, const Tensor& input, const Tensor& places, int64_t count) {
  return Tensor::from(detail::mixtures().dispatch, pass.get(), input.get(), places.get(), count);
}

// Adds up the rows that `dispatch` made of each row.
inline Tensor combine(const Pass& pass, const Tensor& input, const Tensor& places) {
  return Tensor::from(detail::mixtures().combine, pass.get(), input.get(), places.get());
}

}  // namespace rt
