#include "step/pass.h"

#include "abi/boundary.h"
#include "comm/transfer.h"
#include "quantise/quantiser.h"

namespace runtime {

PassInputs::PassInputs(const MicroBatch& batch, RandomKey key, bool training)
    : batch(batch),
      key(key),
      training(training),
      samples(std::vector<int64_t>(batch.positions.size(), 1)) {
  for (const PackedField& field : batch.fields) fields.push_back(to_device_ahead(field.values));
}

void UnitRecord::drop_graph() {
  outputs.clear();
  losses.clear();
  tape.collectives.clear();
  if (tape.mode == Tape::kKeep) tape.mode = Tape::kReplay;
  has_graph = false;
}

Pass::Pass(Layout& layout, int32_t unit, PassInputs& batch, UnitRecord& record)
    : blueprint_(layout.model().blueprint()),
      layout_(layout),
      unit_index_(unit),
      unit_(blueprint_.units[unit]),
      batch_(batch),
      record_(record),
      strategies_left_(layout.strategies().size()) {}

void Pass::run(Layout& layout, int32_t unit, PassInputs& batch, UnitRecord& record) {
  const Model& model = layout.model();
  run(layout, unit, batch, record, [&](Pass& pass) {
    model.forward(unit, pass);
    pass.check_adapters_ran();
  });
  const rt_unit& declared = model.blueprint().units[unit];
  for (const char* key : writes_of(declared)) {
    if (record.outputs.contains(key)) continue;
    fail("plugin {}: unit {} did not write {}", model.instance().plugin().name(), declared.name,
         key);
  }
  record.has_graph = true;
}

void Pass::run(Layout& layout, int32_t unit, PassInputs& batch, UnitRecord& record,
               const std::function<void(Pass&)>& body) {
  Pass pass(layout, unit, batch, record);
  const auto taping = record.tape.activate();
  const int64_t versions = pass.input_versions();
  body(pass);
  if (pass.input_versions() != versions) {
    fail(
        "plugin {}: unit {} changed a parameter, a field or a carry input in place; clone it first",
        layout.model().instance().plugin().name(), pass.unit_.name);
  }
}

KeyCache* Pass::next_key_cache() {
  return batch_.key_caches ? &(*batch_.key_caches)[{unit_index_, attentions_++}] : nullptr;
}

int64_t Pass::input_versions() const {
  int64_t sum = 0;
  for (const auto& [key, tensor] : record_.inputs) sum += tensor._version();
  for (const at::Tensor& field : batch_.fields) sum += field._version();
  for (const int32_t index : parameters_of(unit_)) sum += layout_.parameter(index).value._version();
  return sum;
}

const Parameter& Pass::parameter(int32_t index) const {
  const Parameter& parameter = layout_.parameter(index);
  if (std::ranges::count(parameters_of(unit_), index) == 0) {
    fail("{} is not among the unit's declared parameters", parameter.name);
  }
  return parameter;
}

const rt_field& Pass::declared_field(int32_t index) const {
  if (index < 0 || index >= std::ssize(blueprint_.fields)) fail("there is no field {}", index);
  return blueprint_.fields[index];
}

const at::Tensor& Pass::read(const std::string& key) const {
  const auto found = record_.inputs.find(key);
  if (found == record_.inputs.end()) fail("{} is not among the unit's declared reads", key);
  return found->second;
}

void Pass::write(const std::string& key, const at::Tensor& tensor) {
  if (std::ranges::count(writes_of(unit_), key) == 0) {
    fail("{} is not among the unit's declared writes", key);
  }
  // A strategy may free a parameter's storage as soon as the unit ends.
  const bool borrowed = std::ranges::any_of(parameters_of(unit_), [&](int32_t index) {
    return tensor.is_alias_of(layout_.parameter(index).value);
  });
  record_.outputs[key] = borrowed ? tensor.clone() : tensor;
}

void Pass::add_loss(int32_t term, const rt_stream* handle, const at::Tensor& values) {
  if (term < 0 || term >= std::ssize(blueprint_.terms)) fail("there is no loss term {}", term);
  const int64_t rows = stream(handle).rows().count();
  if (values.dim() != 1 || values.size(0) != rows || !values.is_floating_point()) {
    fail("the loss {} got the shape {}, expected [{}] of floats, one per row",
         blueprint_.terms[term].name, values.sizes().vec(), rows);
  }
  if (batch_.probe != nullptr)
    batch_.probe->note(fmt::format("the loss {}", blueprint_.terms[term].name), values,
                       &stream(handle));
  record_.losses.push_back({term, values, handle == nullptr ? layout_.mesh().size(kRowAxes) : 1});
}

void Pass::split_rows(Stream& stream) const {
  if (batch_.probe != nullptr) batch_.probe->split(stream);
  const Mesh& mesh = layout_.mesh();
  for (const uint32_t axis : {RT_AXIS_CONTEXT, RT_AXIS_TENSOR}) {
    for (const Strategy& strategy : layout_.strategies()) {
      if ((strategy.axes & axis) == 0) continue;
      const Rows& rows = stream.rows();
      std::vector<int32_t> owners(rows.count(), -1);
      strategy.call(&rt_strategy_api::split_rows, "split_rows", rows.spans().data(),
                    std::ssize(rows.spans()), owners.data());
      if (std::ranges::any_of(
              owners, [&](int32_t owner) { return owner < 0 || owner >= mesh.size(axis); })) {
        fail("plugin {}: split_rows must give every row to one of {} ranks",
             strategy.instance->plugin().name(), mesh.size(axis));
      }
      stream.split(axis, mesh.index(axis), owners);
    }
  }
}

const Stream& Pass::open_stream(const std::string& name, std::span<const int64_t> lengths,
                                const std::optional<std::vector<int64_t>>& owners) {
  if (owners && !owners->empty() &&
      (!std::ranges::is_sorted(*owners) || owners->front() < 0 ||
       owners->back() >= std::ssize(batch_.batch.positions)))
    fail("the parts of the stream {} must be of the batch's samples, in their order", name);
  const auto [entry, is_new] = batch_.streams.try_emplace(name, lengths, owners);
  Stream& stream = entry->second;
  if (is_new) split_rows(stream);
  if (!std::ranges::equal(stream.lengths(), lengths) || stream.owners() != owners) {
    fail("the stream {} was opened before with other lengths; give this one its own name", name);
  }
  return stream;
}

const Stream& Pass::select_stream(const std::string& name, const rt_stream* parent,
                                  const uint8_t* keep) {
  if (parent == nullptr) fail("the stream {} needs a stream to select from", name);
  const std::span marks = span_of(keep, stream(parent).starts().back());
  const Stream& selection = batch_.streams.try_emplace(name, stream(parent), marks).first->second;
  if (!selection.selects(stream(parent), marks)) {
    fail("the stream {} was opened before with other rows; give this one its own name", name);
  }
  return selection;
}

const Stream& Pass::stream(const rt_stream* handle) const {
  if (handle == nullptr) return batch_.samples;
  check_handle(handle);
  return *static_cast<const Stream*>(handle);
}

at::Tensor Pass::whole(const rt_stream* handle, const at::Tensor& rows) {
  const Rows& own = stream(handle).rows();
  if (rows.dim() == 0 || rows.size(0) != own.count())
    fail("got the shape {}, expected the stream's {} rows", rows.sizes().vec(), own.count());
  if (handle != nullptr && batch_.probe != nullptr)
    return batch_.probe->whole(*this, stream(handle), rows);
  if (handle == nullptr || layout_.mesh().size(kRowAxes) == 1) return rows;

  // A sum of rows that are zero on all ranks but one; its adjoint is the same sum.
  Shape shape = rows.sizes().vec();
  shape[0] = stream(handle).starts().back();
  const at::Tensor spread =
      rows.new_zeros(shape).index_copy(0, to_device(host_tensor(own.whole_rows())), rows);
  const auto sum = [&group = layout_.communicator().along(kRowAxes)](const at::Tensor& part) {
    const at::Tensor total = part.clone(at::MemoryFormat::Contiguous);
    if (total.numel() > 0) group.all_reduce(total).wait();
    return Tensors{total};
  };
  return differentiable_collective(
      {spread}, [&] { return ForwardResult{sum(spread)}; },
      [sum](const Tensors& /*saved*/, const Tensors& gradients) { return sum(gradients[0]); })[0];
}

RandomRows Pass::random_rows(const Stream& stream, const Rows& rows,
                             const std::string& site) const {
  const RandomKey site_key = batch_.key.child(unit_.name).child(site);
  const std::vector<int64_t>& positions = batch_.batch.positions;
  RandomRows random{rows};
  if (!stream.owners()) {
    for (const int64_t position : positions) random.keys.push_back(site_key.child(position));
    return random;
  }
  std::map<int64_t, int64_t> parts_seen;
  for (const int64_t sample : *stream.owners())
    random.keys.push_back(site_key.child(positions[sample]).child(parts_seen[sample]++));
  return random;
}

const Adapter* Pass::take_adapter(const Parameter* weight) {
  const bool is_models_call = strategies_left_ == layout_.strategies().size();
  const Adapter* adapter =
      weight != nullptr && is_models_call ? layout_.model().adapter_of(weight->index) : nullptr;
  if (adapter != nullptr) adapted_.insert(weight->index);
  return adapter;
}

std::optional<LinearFormat> Pass::format_of(const std::vector<int32_t>& weights) {
  const std::vector<int64_t>& positions = batch_.batch.positions;
  if (layout_.quantiser() == nullptr || positions.empty()) return std::nullopt;
  return layout_.quantiser()->format(unit_index_, weights, batch_.key.child(positions.front()));
}

void Pass::check_adapters_ran() const {
  for (const int32_t index : parameters_of(unit_)) {
    if (layout_.model().adapter_of(index) == nullptr || adapted_.contains(index)) continue;
    refuse(
        "lora.targets: it matches {}, which is not the weight of a linear layer in {}; narrow the "
        "patterns",
        blueprint_.parameters[index].name, unit_.name);
  }
}

}  // namespace runtime
