#include "engine/pass.h"

#include "device/side_stream.h"
#include "ops/linear_notes.h"

namespace runtime {

PassInputs::PassInputs(const MicroBatch& batch, RandomKey key, bool training,
                       const PassContext& context)
    : batch(batch),
      key(key),
      training(training),
      context(context),
      streams(std::ssize(batch.positions), context.parallelism) {
  for (const PackedField& field : batch.fields) fields.push_back(to_device_ahead(field.values));
}

void UnitRecord::drop_graph() {
  outputs.clear();
  losses.clear();
  tape.collectives.clear();
  if (tape.mode == Tape::kKeep) tape.mode = Tape::kReplay;
  tape.is_recomputing = true;
  has_graph = false;
}

Pass::Pass(int32_t unit, PassInputs& inputs, UnitRecord& record)
    : layout_(inputs.context.layout),
      blueprint_(layout_.model().blueprint()),
      unit_index_(unit),
      unit_(blueprint_.units[unit]),
      inputs_(inputs),
      record_(record) {}

void Pass::run(int32_t unit, PassInputs& inputs, UnitRecord& record) {
  const Model& model = inputs.context.layout.model();
  run(unit, inputs, record, [&](Pass& pass) {
    model.forward(unit, pass);
    pass.lora_.check_all_ran(model, unit);
  });
  const rt_unit& declared = model.blueprint().units[unit];
  for (const char* key : writes_of(declared)) {
    if (record.outputs.contains(key)) continue;
    fail("plugin {}: unit {} did not write {}", model.instance().plugin().name(), declared.name,
         key);
  }
  record.has_graph = true;
}

void Pass::run(int32_t unit, PassInputs& inputs, UnitRecord& record,
               const std::function<void(Pass&)>& body) {
  Pass pass(unit, inputs, record);
  const auto taping = record.tape.activate();
  const int64_t versions = pass.input_versions();
  body(pass);
  if (pass.input_versions() != versions) {
    fail(
        "plugin {}: unit {} changed a parameter, a field or a carry input in place; clone it first",
        pass.layout_.model().instance().plugin().name(), pass.unit_.name);
  }
}

int64_t Pass::input_versions() const {
  int64_t sum = versions_of(inputs_.fields);
  for (const auto& [key, tensor] : record_.inputs) sum += tensor._version();

  for (const int32_t index : parameters_of(unit_)) sum += layout_.parameter(index).value._version();
  return sum;
}

const Stream& Pass::stream(const rt_stream* handle) const {
  if (expert_groups != nullptr)
    fail(
        "the rows of experts belong to no stream; within them, use only grouped_linear, "
        "activation, norm and operators");
  return inputs_.streams.at(handle);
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
  // Attention may overwrite a joined output, which a later unit must find unchanged.
  record_.outputs[key] = borrowed || note_of(tensor).is_joined ? tensor.clone() : tensor;
}

void Pass::add_loss(int32_t term, const rt_stream* handle, const at::Tensor& values,
                    const at::Tensor& late) {
  if (term < 0 || term >= std::ssize(blueprint_.terms)) fail("there is no loss term {}", term);
  const int64_t rows = stream(handle).rows().count();
  if (values.dim() != 1 || values.size(0) != rows || !values.is_floating_point()) {
    fail("the loss {} got the shape {}, expected [{}] of floats, one per row",
         blueprint_.terms[term].name, values.sizes().vec(), rows);
  }
  context().parallelism.on_loss(blueprint_.terms[term], stream(handle), values);
  record_.losses.push_back({term, values, replicas_of(handle), late});
}

void Pass::add_to_sum(int32_t sum, const rt_stream* handle, const at::Tensor& values) {
  if (sum < 0 || sum >= std::ssize(blueprint_.sums)) fail("there is no sum {}", sum);
  const rt_sum& declared = blueprint_.sums[sum];
  if (values.dim() != 1 || values.size(0) != declared.size)
    fail("the sum {} got the shape {}, expected [{}]", declared.name, values.sizes().vec(),
         declared.size);
  stream(handle);
  if (record_.tape.is_recomputing) return;
  record_.sums.push_back({sum,
                          values.detach().to(at::kDouble, /*non_blocking=*/false, /*copy=*/true),
                          replicas_of(handle)});
}

void Pass::add_rows(int32_t metric, const rt_stream* handle, const at::Tensor& values) {
  if (metric < 0 || metric >= std::ssize(blueprint_.row_metrics))
    fail("there is no row metric {}", metric);
  const rt_row_metric& declared = blueprint_.row_metrics[metric];
  const Shape shape{stream(handle).rows().count(), declared.width};
  if (values.sizes() != shape)
    fail("the metric {} got the shape {}, expected {}", declared.name, values.sizes().vec(), shape);
  if (inputs_.training || (replicas_of(handle) > 1 && layout_.mesh().index(kRowAxes) != 0)) return;
  record_.metric_rows[metric].push_back(
      values.detach().to(at::kDouble, /*non_blocking=*/false, /*copy=*/true));
}

int Pass::replicas_of(const rt_stream* handle) const {
  return handle == nullptr ? layout_.mesh().size(kRowAxes) : 1;
}

at::Tensor Pass::whole(const rt_stream* handle, const at::Tensor& rows) {
  const Rows& own = stream(handle).rows();
  if (rows.dim() == 0 || rows.size(0) != own.count())
    fail("got the shape {}, expected the stream's {} rows", rows.sizes().vec(), own.count());
  return handle == nullptr ? rows : context().parallelism.gather_rows(*this, stream(handle), rows);
}

RandomRows Pass::random_rows(const Stream& stream, const Rows& rows,
                             const std::string& site) const {
  const std::vector<int64_t>& positions = inputs_.batch.positions;
  const SamplePaths& paths = stream.attached(&positions, [&] {
    std::vector<int64_t> numbers;
    std::map<int64_t, int64_t> parts_seen;
    for (size_t i = 0; i < stream.lengths().size(); ++i) {
      const auto sample = stream.owners() ? (*stream.owners())[i] : static_cast<int64_t>(i);
      numbers.insert(numbers.end(),
                     {positions[sample], stream.owners() ? parts_seen[sample]++ : -1});
    }
    return SamplePaths{std::move(numbers)};
  });
  return {rows, inputs_.key.child(unit_.name).child(site), paths};
}

}  // namespace runtime
