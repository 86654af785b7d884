// Writing a strategy plugin. End the file with RT_STRATEGY_PLUGIN(YourStrategy). The class has:
//
//   static constexpr const char* name, summary;
//   static std::vector<rt::Option> options();
//   YourStrategy(const rt::Options& options, const rt::Blueprint& model, const rt::Layout& layout);
//
// and whichever of these it needs:
//
//   void setup(const rt::Layout& layout);
//   void on_event(const rt_event& event);
#pragma once

#include <runtime/blueprint.hpp>
#include <runtime/group.hpp>
#include <runtime/ops.hpp>
#include <runtime/plugin.hpp>

namespace rt {

// See rt_placement.
struct Placement {
  Tensor value{};
  Tensor gradient{};
  int64_t offset = 0;
  Tensor master{};
  Tensor master_gradient{};
  Tensor working{};
  uint32_t split_axes = 0;
  uint32_t summed_axes = 0;
};

class Layout {
 public:
  explicit Layout(rt_layout* handle) : handle_(handle) {}

  void claim(uint32_t axis, int64_t size) const { check(host().layout_claim(handle_, axis, size)); }

  Group group(uint32_t axes) const {
    rt_group* group = nullptr;
    check(host().layout_group(handle_, axes, &group));
    return Group(group);
  }

  rt_local_parameter parameter(int32_t index) const {
    auto parameter = sized<rt_local_parameter>();
    check(host().layout_parameter(handle_, index, &parameter));
    return parameter;
  }

  void place(int32_t index, const Placement& where) const {
    const rt_placement placement{
        sizeof(rt_placement), where.value.get(),  where.gradient.get(),
        where.offset,         where.master.get(), where.master_gradient.get(),
        where.working.get(),  where.split_axes,   where.summed_axes};
    check(host().layout_place(handle_, index, &placement));
  }

 private:
  rt_layout* handle_;
};

// Unlike a view, an alias does not look changed to autograd when its base is refilled.
inline Tensor alias(const Tensor& base, int64_t offset, const Shape& shape) {
  return Tensor::from(host().tensor_alias, base.get(), offset, shape.data(),
                      static_cast<int32_t>(shape.size()));
}

inline void set_allocated(const Tensor& base, bool allocated) {
  check(host().tensor_set_allocated(base.get(), allocated ? 1 : 0));
}

namespace detail {

template <typename T>
rt_plugin describe_strategy() {
  static const rt_strategy_api api = [] {
    auto table = sized<rt_strategy_api>();
    table.create = [](const rt_options* options, const rt_blueprint* model, rt_layout* layout,
                      void** self) {
      return guard([&] { *self = new T(Options(options), Blueprint(model), Layout(layout)); });
    };
    if constexpr (requires { &T::setup; }) {
      table.setup = [](void* self, rt_layout* layout) {
        return guard([&] { self_as<T>(self).setup(Layout(layout)); });
      };
    }
    if constexpr (requires { &T::on_event; }) {
      table.on_event = [](void* self, const rt_event* event) {
        return guard([&] { self_as<T>(self).on_event(*event); });
      };
    }
    return table;
  }();
  rt_plugin plugin = describe_plugin<T>();
  plugin.strategy = &api;
  return plugin;
}

}  // namespace detail
}  // namespace rt

#define RT_STRATEGY_PLUGIN(Type) RT_DETAIL_PLUGIN(::rt::detail::describe_strategy<Type>())
