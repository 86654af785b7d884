// What strategies may ask of the layout and of groups.
#include "layout/layout.h"

#include "abi/tables.h"
#include "abi/tensor.h"
#include "device/dtype.h"

namespace runtime {
namespace {

Layout& layout_of(rt_layout* handle) {
  return *static_cast<Layout*>(handle);
}

Group& group_of(rt_group* handle) {
  return *static_cast<Group*>(handle);
}

void place(Parameter& parameter, const rt_placement& placement) {
  if (parameter.is_placed())
    fail("{} was already placed, perhaps by another strategy", parameter.name);
  parameter.value = optional(placement.value);
  parameter.gradient = optional(placement.gradient);
  parameter.offset = placement.offset;
  parameter.master = optional(placement.master);
  parameter.master_gradient = optional(placement.master_gradient);
  parameter.working = optional(placement.working);
  parameter.split_axes |= placement.split_axes;
  parameter.summed_axes |= placement.summed_axes;
  parameter.finish_placing();
}

template <auto Collective>
rt_error* start_on_two(rt_group* group, rt_tensor* output, rt_tensor* input, rt_work** out) {
  return guard([&] {
    *out = new Work((group_of(group).*Collective)(required(output, "the output"),
                                                  required(input, "the input")));
  });
}

void add_group_functions(rt_host& host) {
  host.group_size = [](const rt_group* group) { return static_cast<const Group*>(group)->size(); };
  host.group_rank = [](const rt_group* group) { return static_cast<const Group*>(group)->rank(); };
  host.all_reduce = [](rt_group* group, rt_tensor* tensor, int32_t reduction, rt_work** out) {
    return guard([&] {
      *out = new Work(group_of(group).all_reduce(required(tensor, "all_reduce"), reduction));
    });
  };
  host.all_gather = start_on_two<&Group::all_gather>;
  host.reduce_scatter = start_on_two<&Group::reduce_scatter>;
  host.work_wait = [](rt_work* work) {
    return guard([&] { std::unique_ptr<Work>(work)->wait(); });
  };
}

}  // namespace

void add_layout_functions(rt_host& host) {
  host.layout_claim = [](rt_layout* layout, uint32_t axis, int64_t size) {
    return guard([&] { layout_of(layout).claim(axis, size); });
  };
  host.layout_group = [](rt_layout* layout, uint32_t axes, rt_group** out) {
    return guard([&] { *out = &layout_of(layout).communicator().along(axes); });
  };
  host.layout_parameter = [](rt_layout* layout, int32_t index, rt_local_parameter* out) {
    return guard([&] {
      const Parameter& parameter = layout_of(layout).parameter(index);
      fill(out, {.shape = parameter.local_shape.data(),
                 .rank = static_cast<int32_t>(parameter.local_shape.size()),
                 .trainable = parameter.trainable ? 1 : 0,
                 .compute_dtype = to_abi(parameter.compute_type),
                 .master_dtype = to_abi(parameter.master_type),
                 .gradient_dtype = to_abi(parameter.gradient_type),
                 .reduce_dtype = to_abi(device().reduce_type)});
    });
  };
  host.layout_place = [](rt_layout* layout, int32_t index, const rt_placement* placement) {
    return guard([&] { place(layout_of(layout).parameter(index), widen(placement)); });
  };
  add_group_functions(host);
}

}  // namespace runtime
