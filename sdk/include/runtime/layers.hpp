// The layers that the host fuses and that strategies may split. abi.h gives the shapes.
#pragma once

#include <runtime/pass.hpp>

#include <array>
#include <cmath>
#include <optional>

namespace rt {

struct Linear {
  Parameter weight{};  // [out, in]
  Parameter bias{};
};

struct Norm {
  Parameter weight{};
  Parameter bias{};
  double eps = 1e-5;
  int32_t kind = RT_NORM_LAYER;
};

// These hold one row per sample. The normalized rows become y * (1 + scale) + shift.
struct Modulation {
  Tensor scale{};
  Tensor shift{};
};

struct Attention {
  int64_t head_size = 0;
  std::optional<double> scale{};  // 1 / sqrt(head_size) unless set
  Tensor cos{};
  Tensor sin{};
  Tensor table_rows{};
  int32_t pairing = RT_ROTARY_HALVES;
  bool causal = false;
  int64_t window = 0;
  Tensor bias{};
  std::optional<Stream> key_rows{};  // set if the query rows are a selection of these
#if RT_ABI_MINOR >= 1
  double softcap = 0;
  double dropout = 0;
  const char* site = "attention";  // distinguishes the dropout from others in the same unit
#endif
};

namespace detail {

template <typename Layer>
Layer layer_on(const Stream& rows) {
  auto layer = sized<Layer>();
  layer.stream = rows.get();
  return layer;
}

inline rt_linear_cross_entropy cross_entropy_on(const Stream& rows, const Tensor& input,
                                                const Tensor& weight, const Tensor& bias,
                                                const Tensor& whole_labels, double softcap) {
  auto layer = layer_on<rt_linear_cross_entropy>(rows);
  layer.input = input.get();
  layer.weight = weight.get();
  layer.bias = bias.get();
  layer.labels = whole_labels.get();
#if RT_ABI_MINOR >= 1
  layer.softcap = softcap;
#else
  if (softcap != 0) fail("a softcap needs ABI 1.1");
#endif
  return layer;
}

}  // namespace detail

inline Tensor embedding(const Stream& rows, const Tensor& whole_ids, Parameter table,
                        int64_t padding_index = -1) {
  const Tensor weight = Pass(rows.pass())[table];
  auto layer = detail::layer_on<rt_embedding>(rows);
  layer.ids = whole_ids.get();
  layer.table = weight.get();
  layer.padding_index = padding_index;
  return Tensor::from(host().embedding, rows.pass(), &layer);
}

// With kJoined, one matmul may compute all outputs. Pass each of them straight to `attention` or to
// a gated `activation`, and to nothing else.
enum class Outputs : uint8_t { kSeparate, kJoined };

// Projects one input several times: auto [q, k, v] = linear(rows, x, {query, key, value});
template <size_t N>
std::array<Tensor, N> linear(const Stream& rows, const Tensor& input, const Linear (&linears)[N],
                             [[maybe_unused]] Outputs kind = Outputs::kSeparate) {
  const Pass pass(rows.pass());
  std::array<Tensor, 2 * N> held;
  std::array<rt_tensor*, N> weights{}, biases{}, handles{};
  for (size_t i = 0; i < N; ++i) {
    weights[i] = (held[i] = pass[linears[i].weight]).get();
    biases[i] = (held[N + i] = pass[linears[i].bias]).get();
  }
  auto layer = detail::layer_on<rt_linear>(rows);
  layer.input = input.get();
  layer.weights = weights.data();
  layer.biases = biases.data();
  layer.count = N;
#if RT_ABI_MINOR >= 1
  layer.flags = kind == Outputs::kJoined ? RT_LINEAR_JOINS_OUTPUTS : 0;
#endif
  check(host().linear(rows.pass(), &layer, handles.data()));
  std::array<Tensor, N> outputs;
  for (size_t i = 0; i < N; ++i) outputs[i] = Tensor::adopt(handles[i]);
  return outputs;
}

inline Tensor linear(const Stream& rows, const Tensor& input, const Linear& projection) {
  return linear<1>(rows, input, {projection})[0];
}

inline Tensor attention(const Stream& rows, const Tensor& query, const Tensor& key,
                        const Tensor& value, const Attention& options) {
  auto layer = detail::layer_on<rt_attention>(rows);
  layer.query = query.get();
  layer.key = key.get();
  layer.value = value.get();
  layer.head_size = options.head_size;
  layer.scale = options.scale.value_or(1 / std::sqrt(static_cast<double>(options.head_size)));
  layer.cos = options.cos.get();
  layer.sin = options.sin.get();
  layer.table_rows = options.table_rows.get();
  layer.pairing = options.pairing;
  layer.causal = options.causal ? 1 : 0;
  layer.window = options.window;
  layer.bias = options.bias.get();
  layer.key_stream = options.key_rows ? options.key_rows->get() : nullptr;
#if RT_ABI_MINOR >= 1
  layer.softcap = options.softcap;
  layer.dropout = options.dropout;
  layer.site = options.site;
#endif
  return Tensor::from(host().attention, rows.pass(), &layer);
}

inline Tensor linear_cross_entropy(const Stream& rows, const Tensor& input, const Linear& head,
                                   const Tensor& whole_labels, bool in_parts = false,
                                   double softcap = 0) {
  const Pass pass(rows.pass());
  const Tensor weight = pass[head.weight], bias = pass[head.bias];
  auto layer = detail::cross_entropy_on(rows, input, weight, bias, whole_labels, softcap);
  layer.in_parts = in_parts ? 1 : 0;
  return Tensor::from(host().linear_cross_entropy, rows.pass(), &layer);
}

// Adds linear_cross_entropy(...) * row_weights to a loss term, and computes no logits twice.
// `row_weights` has this rank's rows, and may be empty.
inline void add_cross_entropy(Term term, const Stream& rows, const Tensor& input,
                              const Linear& head, const Tensor& whole_labels,
                              const Tensor& row_weights = {}, double softcap = 0) {
  const Pass pass(rows.pass());
#if RT_ABI_MINOR >= 1
  if (const auto* losses = host_extension<rt_losses_extension>(RT_LOSSES_EXTENSION)) {
    const Tensor weight = pass[head.weight], bias = pass[head.bias];
    const auto layer = detail::cross_entropy_on(rows, input, weight, bias, whole_labels, softcap);
    rt_tensor* weights = row_weights.get();
    return check(losses->add_cross_entropy(rows.pass(), term.index, &layer, &weights));
  }
#endif
  const Tensor losses =
      linear_cross_entropy(rows, input, head, whole_labels, /*in_parts=*/false, softcap);
  pass.add_loss(term, rows, row_weights ? losses * row_weights : losses);
}

// Returns {norm(input + residual), input + residual}, from one fused kernel. `residual` may be
// empty. A residual connection that starts from the second result needs no addition of its own in
// the backward pass.
inline std::array<Tensor, 2> add_norm(const Stream& rows, const Tensor& input,
                                      const Tensor& residual, const Norm& norm,
                                      const Modulation& modulation = {}) {
  const Pass pass(rows.pass());
  const Tensor weight = pass[norm.weight], bias = pass[norm.bias];
  auto layer = detail::layer_on<rt_norm>(rows);
  layer.input = input.get();
  layer.residual = residual.get();
  layer.weight = weight.get();
  layer.bias = bias.get();
  layer.scale = modulation.scale.get();
  layer.shift = modulation.shift.get();
  layer.eps = norm.eps;
  layer.kind = norm.kind;
  rt_tensor *out = nullptr, *sum = nullptr;
  check(host().norm(rows.pass(), &layer, &out, &sum));
  return {Tensor::adopt(out), Tensor::adopt(sum)};
}

inline Tensor norm(const Stream& rows, const Tensor& input, const Norm& norm,
                   const Modulation& modulation = {}) {
  return add_norm(rows, input, {}, norm, modulation)[0];
}

// Returns input + gate * branch, with one gate per sample.
inline Tensor add_gated(const Stream& rows, const Tensor& input, const Tensor& gate,
                        const Tensor& branch) {
  auto layer = detail::layer_on<rt_add_gated>(rows);
  layer.input = input.get();
  layer.gate = gate.get();
  layer.branch = branch.get();
  return Tensor::from(host().add_gated, rows.pass(), &layer);
}

// Returns f(input), or f(input) * multiplier.
inline Tensor activation(const Stream& rows, int32_t kind, const Tensor& input,
                         const Tensor& multiplier = {}) {
  auto layer = sized<rt_activation>();
  layer.input = input.get();
  layer.multiplier = multiplier.get();
  layer.kind = kind;
  return Tensor::from(host().activation, rows.pass(), &layer);
}

// Returns random numbers. `site` distinguishes this call from others in the same unit. Use this and
// `dropout` only on full-width activations, never between a linear layer whose output may be split
// and the one that consumes it.
inline Tensor random(const Stream& rows, const char* site, int32_t distribution, int64_t width) {
  auto layer = detail::layer_on<rt_random>(rows);
  layer.site = site;
  layer.width = width;
  layer.distribution = distribution;
  return Tensor::from(host().random, rows.pass(), &layer);
}

inline Tensor dropout(const Stream& rows, const char* site, const Tensor& input,
                      double probability) {
  auto layer = detail::layer_on<rt_dropout>(rows);
  layer.site = site;
  layer.input = input.get();
  layer.probability = probability;
  return Tensor::from(host().dropout, rows.pass(), &layer);
}

}  // namespace rt
