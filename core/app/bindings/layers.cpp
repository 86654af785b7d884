// Implements the ABI's layers, by turning streams and handles into tensors for the operators.
#include <c10/core/GradMode.h>

#include <cmath>

#include "base/constants.h"
#include "bindings/tables.h"
#include "engine/linear.h"
#include "engine/pass.h"
#include "ops/fusing.h"
#include "plugin/tensor_handle.h"
#include "telemetry/event_log.h"

namespace runtime {
namespace {

// Returns the handle's tensor, after checking that it is [rows, width].
const at::Tensor& rows_of(const rt_tensor* handle, const Rows& rows, const char* what) {
  const at::Tensor& tensor = required(handle, what);
  if (tensor.dim() == 2 && tensor.size(0) > rows.count())
    fail(
        "{} has {} rows, expected this rank's {} of the stream. Between two linear layers with "
        "segments, a tensor may have all rows and only some columns; use this layer outside them",
        what, tensor.size(0), rows.count());
  expect_shape(tensor, {rows.count(), -1}, what);
  return tensor;
}

void check_softcap(double softcap, const char* layer) {
  if (!std::isfinite(softcap) || softcap < 0)
    fail("{}: got the softcap {}, expected a positive number, or 0 for none", layer, softcap);
}

void check_dropout(double probability, const char* layer) {
  if (!(probability >= 0 && probability < 1))
    fail("{}: got the probability {}, expected at least 0 and below 1", layer, probability);
}

void run_embedding(Pass& pass, const rt_embedding& layer, rt_tensor** out) {
  const int64_t size = required(layer.table, "the table").size(0);
  expect_shape(required(layer.ids, "the ids"), {-1}, "embedding: the ids");
  if (pass.context().parallelism.intercept(pass, layer, out)) return;
  const at::Tensor ids = pass.stream(layer.stream).rows().take(layer.ids->value);
  if (layer.partial == 0) {
    *out = wrap(embedding(ids, weight_of(layer.table), layer.padding_index));
    return;
  }
  const at::Tensor shifted = ids.sub(layer.first_id), local = shifted.clamp(0, size - 1);
  const int64_t padding = layer.padding_index - layer.first_id;
  const at::Tensor rows =
      embedding(local, weight_of(layer.table), padding >= 0 && padding < size ? padding : -1);
  *out = wrap(rows.mul(local.eq(shifted).unsqueeze(1)));
}

void run_adapted_linear(Pass& pass, rt_linear layer, rt_tensor** out) {
  check_flags(layer.flags, RT_LINEAR_JOINS_OUTPUTS, "linear: the flags");
  // An output without an adapter would keep the whole joined matrix alive.
  if (pass.context().layout.model().has_adapters()) layer.flags = 0;
  run_linear(pass, layer, out);
  if (!pass.context().parallelism.is_intercepting()) pass.lora().add_to(pass, layer, out);
}

// RoPE runs before the strategies, so that the keys that they gather and keep are final.
Rotary rotary_of(const Rows& rows, const rt_attention& layer, const KvCache* cache) {
  if (layer.head_size % 2 != 0)
    fail("attention: rotation needs an even head size, not {}", layer.head_size);
  expect_shape(required(layer.cos, "the cos table"), {-1, layer.head_size / 2},
               "attention: the cos table");

  return {layer.cos->value.to(at::kFloat), required(layer.sin, "the sin table").to(at::kFloat),
          layer.table_rows != nullptr ? rows.take(optional(layer.table_rows))
          : cache != nullptr          ? cache->positions(rows)
                                      : rows.positions(),
          layer.pairing == RT_ROTARY_ADJACENT};
}

// If positions do not matter, all of a sample's queries form one segment, despite any gaps.
std::vector<kernels::AttentionSegment> segments_of(const Rows& queries, const Stream& keys,
                                                   bool positions_matter) {
  std::vector<kernels::AttentionSegment> segments;
  int64_t row = 0;
  for (const auto& [sample, position, count] : queries.spans()) {
    if (!positions_matter && !segments.empty() &&
        segments.back().key_row == keys.starts()[sample]) {
      segments.back().query_count += count;
    } else {
      segments.push_back({row, count, position, keys.starts()[sample], keys.lengths()[sample]});
    }
    row += count;
  }
  return segments;
}

// Counts the query-key pairs that the segments score, for the event log.
int64_t count_pairs(const AttentionOptions& options) {
  int64_t pairs = 0;
  for (const auto& [row, count, position, key_row, key_count] : options.segments) {
    pairs += options.causal ? count * (2 * position + count + 1) / 2 : count * key_count;
  }
  return pairs;
}

void add_dropout(const Pass& pass, const rt_attention& layer, const Rows& queries,
                 const Stream& keys, AttentionOptions& options) {
  if (layer.first_head < 0)
    fail("attention: got the first head {}, expected at least 0", layer.first_head);
  const RandomRows random = pass.random_rows(keys, queries, required_text(layer.site, "a site"));
  for (const rt_span& span : queries.spans())
    options.dropout_keys.push_back(random.key_of(span.sample));
  options.dropout = layer.dropout;
  options.first_head = layer.first_head;
}

void run_attention(Pass& pass, rt_attention layer, rt_tensor** out) {
  check_softcap(layer.softcap, "attention");
  check_dropout(layer.dropout, "attention's dropout");
  if (!pass.inputs().training) layer.dropout = 0;
  check_constant(layer.pairing, RT_ROTARY_ADJACENT, "attention: the pairing");
  const Stream& stream = pass.stream(layer.stream);
  const Stream& keys = layer.key_stream != nullptr ? pass.stream(layer.key_stream) : stream;
  if (&keys != &stream && &keys != stream.parent())
    fail("attention: the queries' stream must be a selection of the keys'");
  const auto among_keys = [&](const Rows* rows) -> const Rows& {
    return &keys != &stream ? stream.in_parent(*rows) : *rows;
  };
  AttentionOptions options{layer.head_size, layer.scale, layer.causal != 0, layer.window,
                           for_any_operator(layer.bias)};
  options.softcap = layer.softcap;
  check_attention(required(layer.query, "the query"), required(layer.key, "the key"),
                  required(layer.value, "the value"), options);
  KvCaches* caches = options.causal ? pass.context().kv_caches : nullptr;
  KvCache* cache = caches != nullptr ? &caches->next() : nullptr;
  if (cache != nullptr && &keys != &stream)
    fail("attention: with cached keys, every row must have a query");
  std::vector<OwnedTensor> rotated;
  if (layer.cos != nullptr) {
    const at::Tensor &query = layer.query->value, &key = layer.key->value;
    const Rows& query_rows = among_keys(&stream.rows_of(query, "attention: the query"));
    const Rows& key_rows = keys.rows_of(key, "attention: the key");
    const Rotary for_keys = rotary_of(key_rows, layer, cache);
    for (const at::Tensor& result :
         &query_rows == &key_rows ? rotate_together({query, key, layer.value->value}, for_keys)
                                  : Tensors{rotate(query, rotary_of(query_rows, layer, cache)),
                                            rotate(key, for_keys), layer.value->value})
      rotated.emplace_back(wrap(result), release);
    std::tie(layer.query, layer.key, layer.value) =
        std::tuple(rotated[0].get(), rotated[1].get(), rotated[2].get());
    layer.cos = layer.sin = layer.table_rows = nullptr;
  }
  if (pass.context().parallelism.intercept(pass, layer, out)) return;

  expect_shape(layer.key->value, {keys.starts().back(), -1}, "attention: the key");
  expect_shape(options.bias, {layer.query->value.size(1) / layer.head_size, -1, -1},
               "attention: the bias");
  if (cache != nullptr) {
    *out = wrap(cache->attend(stream, rows_of(layer.query, stream.rows(), "attention: the query"),
                              layer.key->value, layer.value->value, options));
    return;
  }
  const Rows& queries = among_keys(&stream.rows());
  options.segments =
      segments_of(queries, keys, options.causal || options.bias.defined() || layer.dropout != 0);
  if (layer.dropout != 0) add_dropout(pass, layer, queries, keys, options);
  options.stream = &stream;
  if (logs_events()) log_event("attention", {{"pairs", {count_pairs(options)}}});
  *out = wrap(attention(rows_of(layer.query, stream.rows(), "attention: the query"),
                        layer.key->value, layer.value->value, options));
}

void check_labels(const at::Tensor& labels, const rt_tensor& weight) {
  expect_shape(labels, {-1}, "linear_cross_entropy: the labels");
  const int64_t vocabulary =
      weight.parameter != nullptr ? weight.parameter->declaration.shape[0] : weight.value.size(0);
  const at::Tensor wrong = labels.masked_select(
      labels.ne(RT_IGNORED_LABEL).logical_and(labels.clamp(0, vocabulary - 1).ne(labels)));
  if (wrong.numel() > 0) {
    fail("linear_cross_entropy: got the label {}, expected 0 to {}, or {}",
         wrong[0].item<int64_t>(), vocabulary - 1, RT_IGNORED_LABEL);
  }
}

void run_linear_cross_entropy(Pass& pass, const rt_linear_cross_entropy& layer, rt_tensor** out) {
  check_softcap(layer.softcap, "linear_cross_entropy");
  const Projection head = projection_of(layer.weight, layer.bias);
  const at::Tensor& input = required(layer.input, "the input");
  if (pass.context().parallelism.intercept(pass, layer, out)) return;
  const at::Tensor labels = in_main_memory(layer.labels, "the labels");
  check_labels(labels, *layer.weight);
  const at::Tensor parts = cross_entropy_parts(
      input, head, pass.stream(layer.stream).rows().take(labels), layer.first_id, layer.softcap);
  *out = wrap(layer.in_parts != 0 ? parts : parts.select(1, 0).sub(parts.select(1, 1)));
}

void add_cross_entropy(Pass& pass, const rt_linear_cross_entropy& layer, int32_t term,
                       const rt_tensor* weights) {
  if (layer.in_parts != 0) fail("add_cross_entropy: got in_parts, expected the whole loss");
  check_softcap(layer.softcap, "add_cross_entropy");
  const Projection head = projection_of(layer.weight, layer.bias);
  const at::Tensor &input = required(layer.input, "the input"), scales = optional(weights);
  const Rows& rows = pass.stream(layer.stream).rows();
  expect_shape(scales, {rows.count()}, "add_cross_entropy: the rows' weights");
  const bool has_backward =
      c10::GradMode::is_enabled() && (input.requires_grad() || needs_gradient(head.weight.value));
  if (!has_backward || !device().fused_kernels || input.scalar_type() == at::kDouble ||
      needs_gradient(scales) || pass.context().parallelism.intercepts_loss()) {
    rt_tensor* out = nullptr;
    run_linear_cross_entropy(pass, layer, &out);
    const at::Tensor losses = take(out);
    return pass.add_loss(term, layer.stream, scales.defined() ? losses.mul(scales) : losses);
  }
  const at::Tensor labels = in_main_memory(layer.labels, "the labels");
  check_labels(labels, *layer.weight);
  const auto [root, losses] =
      late_cross_entropy(input, head, rows.take(labels),
                         scales.defined() ? scales.to(at::kFloat) : scales, layer.softcap);
  pass.add_loss(term, layer.stream, root, losses);
}

// Returns the handle's tensor, after checking that it is [samples, width of `rows`].
const at::Tensor& per_sample(const Pass& pass, const rt_tensor* handle, const at::Tensor& rows,
                             const char* what) {
  expect_shape(required(handle, what), {pass.sample_count(), rows.size(1)}, what);
  return handle->value;
}

Tensors modulated_norm(const Pass& pass, const rt_norm& layer, NormOptions options) {
  const Stream& stream = pass.stream(layer.stream);
  const at::Tensor& input = rows_of(layer.input, stream.rows(), "norm: the input");
  const auto or_zeros = [&](const rt_tensor* handle, const char* what) {
    return handle != nullptr ? per_sample(pass, handle, input, what)
                             : input.new_zeros({pass.sample_count(), input.size(1)});
  };
  at::Tensor weights = or_zeros(layer.scale, "norm: the scale").add(1);
  at::Tensor biases = or_zeros(layer.shift, "norm: the shift");
  if (layer.bias != nullptr) biases = biases.addcmul(weights, for_any_operator(layer.bias));
  if (layer.weight != nullptr) weights = weights.mul(for_any_operator(layer.weight));
  return norm_by_sample(input, optional(layer.residual), weights, biases, stream.by_sample(),
                        options);
}

void run_norm(Pass& pass, const rt_norm& layer, rt_tensor** out, rt_tensor** sum) {
  check_constant(layer.kind, RT_NORM_RMS, "norm: the kind");
  const NormOptions options{layer.kind == RT_NORM_LAYER, layer.eps};
  const Tensors results =
      layer.scale != nullptr || layer.shift != nullptr
          ? modulated_norm(pass, layer, options)
          : norm(required(layer.input, "the input"), optional(layer.residual),
                 for_any_operator(layer.weight), for_any_operator(layer.bias), options);
  *out = wrap(results[0]);
  if (sum != nullptr) *sum = wrap(results[1]);
}

void run_add_gated(Pass& pass, const rt_add_gated& layer, rt_tensor** out) {
  const Stream& stream = pass.stream(layer.stream);
  const at::Tensor& input = rows_of(layer.input, stream.rows(), "add_gated: the input");
  *out = wrap(add_gated(input, per_sample(pass, layer.gate, input, "add_gated: the gate"),
                        required(layer.branch, "the branch"), stream.by_sample()));
}

void run_activation(Pass& /*pass*/, const rt_activation& layer, rt_tensor** out) {
  check_constant(layer.kind, RT_QUICK_GELU, "activation: the kind");
  *out =
      wrap(activation(layer.kind, required(layer.input, "the input"), optional(layer.multiplier)));
}

void run_random(Pass& pass, const rt_random& layer, rt_tensor** out) {
  check_constant(layer.distribution, RT_NORMAL, "random: the distribution");
  const Stream& stream = pass.stream(layer.stream);
  *out = wrap(
      random_numbers(pass.random_rows(stream, stream.rows(), required_text(layer.site, "a site")),
                     layer.distribution, layer.width));
}

void run_dropout(Pass& pass, const rt_dropout& layer, rt_tensor** out) {
  check_dropout(layer.probability, "dropout");
  const Stream& stream = pass.stream(layer.stream);
  at::Tensor x = rows_of(layer.input, stream.rows(), "dropout: the input");
  if (pass.inputs().training && layer.probability > 0) {
    x = dropout(x, pass.random_rows(stream, stream.rows(), required_text(layer.site, "a site")),
                layer.probability);
  }
  *out = wrap(x);
}

template <auto Run, typename Layer, typename... Outputs>
rt_error* guarded(rt_pass* pass, const Layer* layer, Outputs... outputs) {
  return guard([&] { Run(*static_cast<Pass*>(pass), widen(layer), outputs...); });
}

// Does the same for a layer whose later fields a strategy may not have passed on.
template <auto Run, typename Layer>
rt_error* completed(rt_pass* handle, const Layer* layer, rt_tensor** out) {
  Pass& pass = *static_cast<Pass*>(handle);
  return guard([&] { Run(pass, pass.context().parallelism.complete(layer), out); });
}

}  // namespace

rt_losses_extension losses_extension() {
  return {sizeof(rt_losses_extension),
          [](rt_pass* pass, int32_t term, const rt_linear_cross_entropy* layer,
             rt_tensor* const* weights) {
            return guarded<add_cross_entropy>(pass, layer, term,
                                              weights != nullptr ? *weights : nullptr);
          }};
}

void add_layer_functions(rt_host& host) {
  host.embedding = guarded<run_embedding>;
  host.linear = guarded<run_adapted_linear>;
  host.attention = completed<run_attention>;
  host.linear_cross_entropy = completed<run_linear_cross_entropy>;
  host.norm = guarded<run_norm>;
  host.add_gated = guarded<run_add_gated>;
  host.activation = guarded<run_activation>;
  host.random = guarded<run_random>;
  host.dropout = guarded<run_dropout>;
}

}  // namespace runtime
