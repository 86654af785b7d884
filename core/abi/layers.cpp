// The layers as plugins call them: streams and handles in, plain tensors to core/layers.
#include "abi/tables.h"
#include "abi/tensor.h"
#include "layers/fusing.h"
#include "step/pass.h"

namespace runtime {
namespace {

Weight weight_of(const rt_tensor* handle) {
  const bool is_parameter = handle != nullptr && handle->parameter != nullptr;
  return {optional(handle), is_parameter ? handle->parameter->gradient : at::Tensor()};
}

Projection projection_of(const rt_tensor* weight, const rt_tensor* bias) {
  required(weight, "the weight");
  return {weight_of(weight), weight_of(bias)};
}

// The tensor, which must be [rows, width].
const at::Tensor& rows_of(const rt_tensor* handle, const Rows& rows, const char* what) {
  expect_shape(required(handle, what), {rows.count(), -1}, what);
  return handle->value;
}

void run_embedding(Pass& pass, const rt_embedding& layer, rt_tensor** out) {
  required(layer.table, "the table");
  const at::Tensor ids = pass.stream(layer.stream).rows().take(required(layer.ids, "the ids"));
  expect_shape(ids, {-1}, "embedding: the ids");
  *out = wrap(embedding(ids, weight_of(layer.table), layer.padding_index));
}

void run_linear(Pass& /*pass*/, const rt_linear& layer, rt_tensor** out) {
  std::vector<Projection> projections;
  for (const rt_tensor* weight : span_of(layer.weights, layer.count)) {
    const size_t index = projections.size();
    projections.push_back(
        projection_of(weight, layer.biases != nullptr ? layer.biases[index] : nullptr));
  }
  for (const at::Tensor& output : linear(required(layer.input, "the input"), projections)) {
    *out++ = wrap(output);
  }
}

void run_attention(Pass& pass, const rt_attention& layer, rt_tensor** out) {
  const Stream& stream = pass.stream(layer.stream);
  const Rows& rows = stream.rows();
  at::Tensor query = rows_of(layer.query, rows, "attention: the query");
  at::Tensor key = rows_of(layer.key, rows, "attention: the key");
  const at::Tensor& value = rows_of(layer.value, rows, "attention: the value");
  AttentionOptions options{layer.head_size, layer.scale, layer.causal != 0, layer.window,
                           for_any_operator(layer.bias)};
  check_attention(query, key, value, options);
  if (layer.cos != nullptr) {
    if (layer.head_size % 2 != 0)
      fail("attention: rotation needs an even head size, not {}", layer.head_size);
    expect_shape(layer.cos->value, {-1, layer.head_size / 2}, "attention: the cos table");
    const Rotary rotary{
        layer.cos->value.to(at::kFloat), required(layer.sin, "the sin table").to(at::kFloat),
        layer.table_rows != nullptr ? rows.take(layer.table_rows->value) : rows.positions(),
        layer.pairing == RT_ROTARY_ADJACENT};
    query = rotate(query, rotary);
    key = rotate(key, rotary);
  }
  int64_t row = 0;
  for (const auto& [sample, position, count] : rows.spans()) {
    options.segments.push_back(
        {row, count, position, stream.starts()[sample], stream.lengths()[sample]});
    row += count;
  }
  *out = wrap(attention(query, key, value, options));
}

void run_linear_cross_entropy(Pass& pass, const rt_linear_cross_entropy& layer, rt_tensor** out) {
  const at::Tensor labels =
      pass.stream(layer.stream).rows().take(in_main_memory(layer.labels, "the labels"));
  expect_shape(labels, {-1}, "linear_cross_entropy: the labels");
  *out = wrap(linear_cross_entropy(required(layer.input, "the input"),
                                   projection_of(layer.weight, layer.bias), labels));
}

void run_norm(Pass& pass, const rt_norm& layer, rt_tensor** out, rt_tensor** sum) {
  Tensors results = norm(required(layer.input, "the input"), optional(layer.residual),
                         for_any_operator(layer.weight), for_any_operator(layer.bias),
                         {layer.kind == RT_NORM_LAYER, layer.eps});
  const Stream& stream = pass.stream(layer.stream);
  if (layer.scale != nullptr)
    results[0] = results[0].mul(stream.broadcast(layer.scale->value.add(1)));
  if (layer.shift != nullptr) results[0] = results[0].add(stream.broadcast(layer.shift->value));
  *out = wrap(results[0]);
  if (sum != nullptr) *sum = wrap(results[1]);
}

void run_activation(Pass& /*pass*/, const rt_activation& layer, rt_tensor** out) {
  *out =
      wrap(activation(layer.kind, required(layer.input, "the input"), optional(layer.multiplier)));
}

void run_random(Pass& pass, const rt_random& layer, rt_tensor** out) {
  *out = wrap(pass.draw(pass.stream(layer.stream), required_text(layer.site, "a site"),
                        layer.distribution, layer.width));
}

void run_dropout(Pass& pass, const rt_dropout& layer, rt_tensor** out) {
  if (layer.probability < 0 || layer.probability >= 1) {
    fail("dropout: got the probability {}, expected at least 0 and below 1", layer.probability);
  }
  const Stream& stream = pass.stream(layer.stream);
  at::Tensor x = rows_of(layer.input, stream.rows(), "dropout: the input");
  if (pass.batch().training && layer.probability > 0) {
    const at::Tensor draws =
        pass.draw(stream, required_text(layer.site, "a site"), RT_UNIFORM, x.size(1));
    x = x.masked_fill(draws.lt(layer.probability), 0).mul(1 / (1 - layer.probability));
  }
  *out = wrap(x);
}

template <auto Run, typename Layer, typename... Outputs>
rt_error* guarded(rt_pass* pass, const Layer* layer, Outputs... outputs) {
  return guard([&] { Run(*static_cast<Pass*>(pass), widen(layer), outputs...); });
}

}  // namespace

void add_layer_functions(rt_host& host) {
  host.embedding = guarded<run_embedding>;
  host.linear = guarded<run_linear>;
  host.attention = guarded<run_attention>;
  host.linear_cross_entropy = guarded<run_linear_cross_entropy>;
  host.norm = guarded<run_norm>;
  host.activation = guarded<run_activation>;
  host.random = guarded<run_random>;
  host.dropout = guarded<run_dropout>;
}

}  // namespace runtime
