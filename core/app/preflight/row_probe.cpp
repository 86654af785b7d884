#include "preflight/row_probe.h"

#include <algorithm>

#include "engine/experts.h"
#include "plugin/boundary.h"
#include "plugin/tensor_handle.h"

namespace runtime {
namespace {

constexpr int64_t kMostRows = 96;

bool may_be_split(const rt_tensor* weight) {
  required(weight, "the weight");
  return weight->parameter != nullptr && weight->parameter->declaration.segment_count > 0;
}

// Selects the rows in `part` from `values`, which has the rows in `all`.
at::Tensor restrict_to(const at::Tensor& values, const Rows& all, const Rows& part) {
  const std::vector<int64_t>& rows = all.whole_rows();
  std::vector<int64_t> places;
  for (const int64_t row : part.whole_rows())
    places.push_back(std::ranges::lower_bound(rows, row) - rows.begin());
  return values.index_select(0, to_device(host_tensor(places)));
}

bool are_close(const at::Tensor& got, const at::Tensor& expected, double tolerance) {
  if (got.sizes() != expected.sizes()) return false;
  if (got.numel() == 0) return true;
  // Random weights may give non-finite values, which must be at the same indices.
  const auto finite = [](const at::Tensor& x) { return x.to(at::kFloat).nan_to_num(-1, 2, -2); };
  const at::Tensor reference = finite(expected);
  return finite(got).sub(reference).norm().item<double>() <=
         tolerance * reference.norm().item<double>();
}

// Returns the first two rows and the last row of each sample.
Rows outer_rows(const Stream& stream) {
  std::vector<rt_span> spans;
  for (int64_t sample = 0; sample < std::ssize(stream.lengths()); ++sample) {
    const int64_t length = stream.lengths()[sample];
    if (length > 0) spans.push_back({sample, 0, std::min<int64_t>(length, 2)});
    if (length > 2) spans.push_back({sample, length - 1, 1});
  }
  return {std::move(spans), stream.starts()};
}

}  // namespace

RowProbe::Assignment RowProbe::assign_selections(const std::map<std::string, Stream>& streams) {
  // Assign the smallest selections first, since they have the fewest rows to choose from.
  std::multimap<int64_t, const Stream*> selections;
  for (const auto& [name, stream] : streams) {
    if (stream.parent() != nullptr) selections.emplace(stream.starts().back(), &stream);
  }
  Assignment assignment;
  for (const auto& [size, selection] : selections) {
    Rows rows = outer_rows(*selection);
    const Stream* root = selection;
    for (; root->parent() != nullptr; root = root->parent()) rows = root->in_parent(rows);
    std::map<int64_t, Share>& parts = assignment[root->lengths()];
    int64_t lead = 0;  // the first part's rows minus the second's, in this selection
    const auto count = [&lead](Share part) { lead += part == Share::kFirstPart ? 1 : -1; };
    for (const int64_t row : rows.whole_rows()) {
      if (parts.contains(row)) count(parts.at(row));
    }
    for (const int64_t row : rows.whole_rows()) {
      const Share part = lead > 0 ? Share::kSecondPart : Share::kFirstPart;
      if (parts.try_emplace(row, part).second) count(part);
    }
  }
  return assignment;
}

void RowProbe::split_rows(Stream& stream) const {
  if (share_ == Share::kAll) return;
  const int64_t total = stream.starts().back(), count = std::min(total, kMostRows);
  std::map<int64_t, Share> parts;
  if (assignment_.contains(stream.lengths())) parts = assignment_.at(stream.lengths());
  for (int64_t i = 0; i < count; ++i) {
    // The parts differ in size, and both have gaps and neighbours.
    const bool is_in_first = i % 5 == 0 || i % 5 == 2 || i % 5 == 3;
    parts.try_emplace(i * (total - 1) / std::max<int64_t>(count - 1, 1),
                      is_in_first ? Share::kFirstPart : Share::kSecondPart);
  }
  std::vector<int32_t> owners(total, 1);
  for (const auto& [row, part] : parts) {
    if (share_ == Share::kSome || share_ == part) owners[row] = 0;
  }
  stream.split(RT_AXIS_CONTEXT, 0, owners);
}

at::Tensor RowProbe::random_rows(const Pass& pass, const Stream& stream, const Rows& rows,
                                 int64_t width, c10::ScalarType type) {
  const std::string site = fmt::format("row probe {} {}", key_.value(), calls_++);
  return random_numbers(pass.random_rows(stream, rows, site), RT_NORMAL, width).to(type);
}

bool RowProbe::intercept(rt_pass& handle, const rt_embedding& layer, rt_tensor** out) {
  const auto& pass = static_cast<const Pass&>(handle);
  if (!may_be_split(layer.table)) return false;
  const Stream& stream = pass.stream(layer.stream);
  const at::Tensor& table = layer.table->value;
  note("the ids of " + layer.table->parameter->name, layer.ids->value);
  *out = wrap(random_rows(pass, stream, stream.rows(), table.size(1), table.scalar_type()));
  return true;
}

bool RowProbe::intercept(rt_pass& handle, const rt_linear& layer, rt_tensor** out) {
  const auto& pass = static_cast<const Pass&>(handle);
  const std::span weights = span_of(layer.weights, layer.count);
  const auto split = std::ranges::find_if(weights, may_be_split);
  if (split == weights.end()) return false;
  const Stream& stream = pass.stream(layer.stream);
  const at::Tensor& input = layer.input->value;
  note("the input of " + (*split)->parameter->name, input, &stream);
  for (const rt_tensor* weight : weights) {
    const int64_t width = required(weight, "the weight").size(0);
    *out++ = wrap(random_rows(pass, stream, stream.rows(), width, input.scalar_type()));
  }
  return true;
}

bool RowProbe::intercept(rt_pass& handle, const rt_attention& layer, rt_tensor** out) {
  const auto& pass = static_cast<const Pass&>(handle);
  const Stream& stream = pass.stream(layer.stream);
  const Stream& keys = layer.key_stream != nullptr ? pass.stream(layer.key_stream) : stream;
  const at::Tensor& query = layer.query->value;
  note("attention's query", query, &stream);
  note("attention's key", layer.key->value, &keys);
  note("attention's value", layer.value->value, &keys);
  if (layer.bias != nullptr) note("attention's bias", layer.bias->value);
  *out = wrap(random_rows(pass, stream, stream.rows(), query.size(1), query.scalar_type()));
  return true;
}

bool RowProbe::intercept(rt_pass& handle, const rt_linear_cross_entropy& layer, rt_tensor** out) {
  const auto& pass = static_cast<const Pass&>(handle);
  if (!may_be_split(layer.weight)) return false;
  const Stream& stream = pass.stream(layer.stream);
  note("the input of " + layer.weight->parameter->name, layer.input->value, &stream);
  note("the labels", required(layer.labels, "the labels"));
  const at::Tensor parts = random_rows(pass, stream, stream.rows(), 2, at::kFloat);
  *out = wrap(layer.in_parts != 0 ? parts : parts.select(1, 0).abs());
  return true;
}

bool RowProbe::intercept(rt_pass& handle, const rt_experts& layer, rt_tensor** out) {
  auto& pass = static_cast<Pass&>(handle);
  const Stream& stream = pass.stream(layer.stream);
  note("the input of the experts", layer.input->value, &stream);
  note("the choice of experts", layer.choices->value, &stream);
  note("the weights of the experts", layer.weights->value, &stream);
  // Running the experts on no rows gives their width, and reads no weight.
  const at::Tensor none = compute_experts(pass, layer, layer.input->value.narrow(0, 0, 0),
                                          ExpertGroups(std::vector<int64_t>(layer.expert_count)));
  *out = wrap(random_rows(pass, stream, stream.rows(), none.size(1), none.scalar_type()));
  return true;
}

at::Tensor RowProbe::gather_rows(rt_pass& handle, const Stream& stream, const at::Tensor& rows) {
  const auto& pass = static_cast<const Pass&>(handle);
  note("the input of stream_whole", rows, &stream);
  Shape shape = rows.sizes().vec();
  shape[0] = stream.starts().back();
  // Integers may be indices, for which only zero is sure to be in range.
  if (!rows.is_floating_point()) return rows.new_zeros(shape);
  const Stream all(stream.lengths(), stream.owners());
  const int64_t width = element_count(std::span(shape).subspan(1));
  return random_rows(pass, all, all.rows(), width, rows.scalar_type()).view(shape);
}

void RowProbe::on_loss(const rt_term& term, const Stream& stream, const at::Tensor& values) {
  note(fmt::format("the loss {}", term.name), values, &stream);
}

void RowProbe::note(std::string what, const at::Tensor& values, const Stream* stream) {
  if (stream != nullptr && values.size(0) != stream->rows().count()) {
    fail("{} has {} rows, expected the stream's {}", what, values.size(0), stream->rows().count());
  }
  if (share_ == Share::kAll) return;
  // The model may later change its rows in place.
  notes_.push_back({std::move(what), stream != nullptr ? values.clone() : values,
                    stream != nullptr ? &stream->rows() : nullptr});
}

std::optional<std::string> RowProbe::first_difference(const RowProbe& larger,
                                                      double tolerance) const {
  if (!std::ranges::equal(notes_, larger.notes_, {}, &Note::what, &Note::what))
    return "the choice of layers";
  for (size_t i = 0; i < notes_.size(); ++i) {
    const Note &own = notes_[i], &other = larger.notes_[i];
    const at::Tensor expected =
        own.rows != nullptr ? restrict_to(other.values, *other.rows, *own.rows) : other.values;
    if (!are_close(own.values, expected, tolerance)) return own.what;
  }
  return std::nullopt;
}

}  // namespace runtime
