// Writing a strategy plugin. End the file with RT_STRATEGY_PLUGIN(YourStrategy). The class has:
//
//   static constexpr const char* name, summary;
//   static std::vector<rt::Option> options();
//   YourStrategy(const rt::Options& options, const rt::Blueprint& model, const rt::Layout& layout);
//
// and whichever of these it needs:
//
//   void partition(const rt::Layout& layout);
//   void setup(const rt::Layout& layout);
//   void on_event(const rt_event& event);
//   std::vector<int32_t> split_rows(std::span<const rt_span> spans);
//   rt::Tensor embedding(const rt::Stream& rows, rt_embedding layer);
//   rt::Tensors linear(const rt::Stream& rows, rt_linear layer);
//   rt::Tensor attention(const rt::Stream& rows, rt_attention layer);
//   rt::Tensor linear_cross_entropy(const rt::Stream& rows, rt_linear_cross_entropy layer);
//   rt::Tensor experts(const rt::Stream& rows, rt_experts layer);
//   void run_step(const rt::Step& step);
//
// rt_strategy_api in abi.h says when each is called.
#pragma once

#include <runtime/blueprint.hpp>
#include <runtime/function.hpp>
#include <runtime/group.hpp>
#include <runtime/ops.hpp>
#include <runtime/pass.hpp>
#include <runtime/plugin.hpp>
#include <runtime/step.hpp>

namespace rt {

// rt_placement in abi.h describes these fields.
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

  rt_layout* get() const { return handle_; }
  void claim(uint32_t axis, int64_t size) const { check(host().layout_claim(handle_, axis, size)); }

  rt_layout_info info() const {
    auto info = sized<rt_layout_info>();
    host().layout_describe(handle_, &info);
    return info;
  }

  void split(int32_t parameter, uint32_t axis, int32_t dimension,
             const std::vector<rt_range>& ranges) const {
    check(host().layout_split(handle_, parameter, axis, dimension, ranges.data(),
                              static_cast<int32_t>(ranges.size())));
  }
  void assign(int32_t unit, int32_t stage) const {
    check(host().layout_assign(handle_, unit, stage));
  }

  rt_local_unit unit(int32_t index) const {
    auto unit = sized<rt_local_unit>();
    check(host().layout_unit(handle_, index, &unit));
    return unit;
  }

  Group group(uint32_t axes, const char* channel = nullptr) const {
    rt_group* group = nullptr;
    check(host().layout_group(handle_, axes, channel, &group));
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
  void reset_gradient(int32_t index) const { check(host().layout_reset_gradient(handle_, index)); }

 private:
  rt_layout* handle_;
};

// Unlike a view, an alias has a separate version counter, so refilling its base does not upset
// autograd.
inline Tensor alias(const Tensor& base, int64_t offset, const Shape& shape) {
  return Tensor::from(host().tensor_alias, base.get(), offset, shape.data(),
                      static_cast<int32_t>(shape.size()));
}

inline void set_allocated(const Tensor& base, bool allocated) {
  check(host().tensor_set_allocated(base.get(), allocated ? 1 : 0));
}

inline void borrow_memory(const Tensor& base, const Tensor& lender) {
  check(host().tensor_borrow_memory(base.get(), lender.get()));
}

inline Tensor zeros_in_main_memory(int64_t count, rt_dtype dtype, bool pinned) {
  return Tensor::from(host().tensor_create_in_main_memory, count, dtype, pinned ? 1 : 0);
}

[[nodiscard]] inline Work start_copy(const Tensor& target, const Tensor& source) {
  rt_work* work = nullptr;
  check(host().tensor_copy(target.get(), source.get(), &work));
  return Work(work);
}

inline Stream key_rows(const Stream& query_rows, const rt_attention& layer) {
  return layer.key_stream != nullptr ? Stream(query_rows.pass(), layer.key_stream) : query_rows;
}

// Each of these passes the layer to the next strategy, or to the host's kernel.
inline Tensor call_next(const Stream& rows, const rt_embedding& layer) {
  return Tensor::from(host().embedding, rows.pass(), &layer);
}
inline Tensor call_next(const Stream& rows, const rt_attention& layer) {
  return Tensor::from(host().attention, rows.pass(), &layer);
}
inline Tensor call_next(const Stream& rows, const rt_linear_cross_entropy& layer) {
  return Tensor::from(host().linear_cross_entropy, rows.pass(), &layer);
}
inline Tensors call_next(const Stream& rows, const rt_linear& layer) {
  std::vector<rt_tensor*> outputs(layer.count);
  check(host().linear(rows.pass(), &layer, outputs.data()));
  return detail::adopt_all(outputs);
}

namespace detail {

template <typename T, auto Member, typename Layer>
rt_error* intercept(void* self, rt_pass* pass, const Layer* layer, rt_tensor** out) {
  return guard([&] {
    Layer known = *layer;  // a newer host's struct may be longer
    known.struct_size = sizeof(Layer);
    auto result = (self_as<T>(self).*Member)(Stream(pass, known.stream), known);
    if constexpr (std::is_same_v<Layer, rt_linear>) {
      release_all(std::move(result), out, known.count);
    } else {
      *out = result.release();
    }
  });
}

template <typename T>
void add_row_hooks(rt_strategy_api& table) {
  if constexpr (requires { &T::split_rows; }) {
    table.split_rows = [](void* self, const rt_span* spans, int64_t count, int32_t* owners) {
      return guard([&] {
        const std::span given(spans, count);
        const std::vector<int32_t> chosen = self_as<T>(self).split_rows(given);
        int64_t rows = 0;
        for (const rt_span& span : given) rows += span.count;
        if (std::ssize(chosen) != rows) fail("got ", chosen.size(), " owners for ", rows, " rows");
        std::copy(chosen.begin(), chosen.end(), owners);
      });
    };
  }
  if constexpr (requires { &T::embedding; }) table.embedding = intercept<T, &T::embedding>;
  if constexpr (requires { &T::linear; }) table.linear = intercept<T, &T::linear>;
  if constexpr (requires { &T::attention; }) table.attention = intercept<T, &T::attention>;
  if constexpr (requires { &T::linear_cross_entropy; })
    table.linear_cross_entropy = intercept<T, &T::linear_cross_entropy>;
#if RT_ABI_MINOR >= 1
  if constexpr (requires { &T::experts; }) table.experts = intercept<T, &T::experts>;
#endif
}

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
    if constexpr (requires { &T::partition; }) {
      table.partition = [](void* self, rt_layout* layout) {
        return guard([&] { self_as<T>(self).partition(Layout(layout)); });
      };
    }
    if constexpr (requires { &T::run_step; }) {
      table.run_step = [](void* self, rt_step* step) {
        return guard([&] { self_as<T>(self).run_step(Step(step)); });
      };
    }
    add_row_hooks<T>(table);
    return table;
  }();
  rt_plugin plugin = describe_plugin<T>();
  plugin.strategy = &api;
  return plugin;
}

}  // namespace detail
}  // namespace rt

#define RT_STRATEGY_PLUGIN(Type) RT_DETAIL_PLUGIN(::rt::detail::describe_strategy<Type>())
