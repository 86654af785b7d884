// Implements the ABI's functions for layouts and groups, which strategies call.
#include "engine/layout.h"

#include "base/constants.h"
#include "bindings/tables.h"
#include "device/dtype.h"
#include "plugin/tensor_handle.h"

namespace runtime {
namespace {

Layout& layout_of(rt_layout* handle) {
  return *static_cast<Layout*>(handle);
}

Group& group_of(rt_group* handle) {
  return *static_cast<Group*>(handle);
}

template <auto Collective>
rt_error* start_on_two(rt_group* group, rt_tensor* output, rt_tensor* input, rt_work** out) {
  return guard([&] {
    *out = new rt_work((group_of(group).*Collective)(required(output, "the output"),
                                                     required(input, "the input")));
  });
}

template <auto Collective>
rt_error* start_on_one(rt_group* group, rt_tensor* tensor, int32_t detail, rt_work** out) {
  return guard([&] {
    *out = new rt_work((group_of(group).*Collective)(required(tensor, "the collective"), detail));
  });
}

void add_group_functions(rt_host& host) {
  host.group_size = [](const rt_group* group) { return static_cast<const Group*>(group)->size(); };
  host.group_rank = [](const rt_group* group) { return static_cast<const Group*>(group)->rank(); };
  host.group_allocate = [](rt_group* group, int64_t count, rt_dtype dtype, rt_tensor** out) {
    return guard([&] { *out = wrap(group_of(group).allocate(count, from_abi(dtype))); });
  };
  host.all_reduce = start_on_one<&Group::all_reduce>;
  host.send = start_on_one<&Group::send>;
  host.receive = start_on_one<&Group::receive>;
  host.all_gather = start_on_two<&Group::all_gather>;
  host.reduce_scatter = start_on_two<&Group::reduce_scatter>;
  host.work_wait = [](rt_work* work) {
    return guard([&] { std::unique_ptr<rt_work>(work)->work.wait(); });
  };
}

}  // namespace

void add_layout_functions(rt_host& host) {
  host.layout_claim = [](rt_layout* layout, uint32_t axis, int64_t size) {
    return guard([&] { layout_of(layout).claim(axis, size); });
  };
  host.layout_describe = [](const rt_layout* layout, rt_layout_info* out) {
    fill(out, {.updates_in_backward =
                   static_cast<const Layout*>(layout)->updates_in_backward() ? 1 : 0});
  };
  host.layout_split = [](rt_layout* layout, int32_t index, uint32_t axis, int32_t dimension,
                         const rt_range* ranges, int32_t count) {
    return guard([&] {
      check_flags(axis, RT_AXIS_EXPERT, "layout_split: axis");
      const std::span given = span_of(ranges, count);
      layout_of(layout).split(index, axis, {dimension, {given.begin(), given.end()}});
    });
  };
  host.layout_assign = [](rt_layout* layout, int32_t unit, int32_t stage) {
    return guard([&] { layout_of(layout).assign(unit, stage); });
  };
  host.layout_unit = [](rt_layout* layout, int32_t unit, rt_local_unit* out) {
    return guard([&] {
      fill(out, {.present = layout_of(layout).has_unit(unit) ? 1 : 0,
                 .has_backward = layout_of(layout).model().has_backward(unit) ? 1 : 0,
                 .flops = layout_of(layout).flops_of(unit)});
    });
  };
  host.layout_group = [](rt_layout* layout, uint32_t axes, const char* channel, rt_group** out) {
    return guard([&] {
      *out = &layout_of(layout).communicator().along(axes, channel != nullptr ? channel : "");
    });
  };
  host.layout_parameter = [](rt_layout* layout, int32_t index, rt_local_parameter* out) {
    return guard([&] {
      const Parameter& parameter = layout_of(layout).parameter(index);
      const bool is_state = layout_of(layout).model().blueprint().is_state(index);
      fill(out, {.shape = parameter.local_shape.data(),
                 .ndim = static_cast<int32_t>(parameter.local_shape.size()),
                 .trainable = parameter.trainable ? 1 : 0,
                 .compute_dtype = to_abi(parameter.compute_type),
                 .master_dtype = to_abi(parameter.master_type),
                 .gradient_dtype = to_abi(parameter.master_type),
                 .reduce_dtype = to_abi(layout_of(layout).device().reduce_type),
                 .present = parameter.present && !is_state ? 1 : 0,
                 .split = parameter.is_split() ? 1 : 0});
    });
  };
  host.layout_place = [](rt_layout* layout, int32_t index, const rt_placement* placement) {
    return guard([&] { layout_of(layout).place(index, widen(placement)); });
  };
  host.layout_reset_gradient = [](rt_layout* layout, int32_t index) {
    return guard([&] {
      const Parameter& parameter = layout_of(layout).parameter(index);
      if (!parameter.gradient.defined()) fail("{} has no placed gradient to reset", parameter.name);
      parameter.gradient_is_unwritten = true;
      poison(parameter.gradient);
    });
  };
  add_group_functions(host);
}

}  // namespace runtime
