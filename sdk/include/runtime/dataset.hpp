// Writing a dataset plugin. End the file with RT_DATASET_PLUGIN(YourData). The class has:
//
//   static constexpr const char* name, summary;
//   static std::vector<rt::Option> options();
//   YourData(const rt::Options& options, const rt::Blueprint& model);
//   int64_t size() const;
//   int64_t length(int64_t index) const;
//   void read(int64_t index, const rt::RandomKey& key, const rt::Sample& sample) const;
//
// and, if only neighbouring samples are cheap to read together:
//
//   int64_t block_end(int64_t index) const;
//
// and, so that `runtime plan` knows how large its samples get without opening any:
//
//   static void stand_in(const rt::Options&, const rt::Blueprint& model, const rt::Sample& sample);
//
// and, so that a resumed run notices any change of the data (see RT_CONTENTS_EXTENSION), and
// beside that, so that no file is both trained and validated on:
//
//   uint64_t contents_hash() const;
//   const std::vector<std::filesystem::path>& sample_files() const;
//
// The const members run on several threads at a time.
#pragma once

#include <runtime/blueprint.hpp>
#include <runtime/plugin.hpp>
#include <runtime/random.hpp>
#include <runtime/tensor.hpp>

#include <string>
#include <vector>

namespace rt {

class Sample {
 public:
  explicit Sample(rt_sample* handle) : handle_(handle) {}

  // How errors refer to this sample. Set it before the fields.
  void set_name(const std::string& name) const {
    check(host().sample_set_name(handle_, name.c_str()));
  }
  void set(const char* field, const rt_array& array) const {
    check(host().sample_set(handle_, field, &array));
  }
  template <typename T>
  void set(const char* field, const std::vector<T>& values) const {
    set(field, as_array(values, {std::ssize(values)}));
  }
  void set_zeros(const char* field, const Shape& shape) const {
    set(field, as_array(std::vector<uint8_t>(element_count(shape)), shape));
  }

 private:
  rt_sample* handle_;
};

// For `read`: bad input in `body` then concerns only this sample, which data.max_skipped may skip.
template <typename Body>
void as_damage(const Body& body) {
  try {
    body();
  } catch (const Error& error) {
    if (error.code() != RT_BAD_INPUT) throw;
    throw Error(RT_DAMAGED_SAMPLE, error.what());
  }
}

namespace detail {

template <typename T>
rt_plugin describe_dataset() {
  static const rt_dataset_api api = [] {
    auto table = sized<rt_dataset_api>();
    table.create = [](const rt_options* options, const rt_blueprint* model, void** self) {
      return guard([&] { *self = new T(Options(options), Blueprint(model)); });
    };
    table.size = [](void* self, int64_t* out) {
      return guard([&] { *out = self_as<T>(self).size(); });
    };
    table.length = [](void* self, int64_t index, int64_t* out) {
      return guard([&] { *out = self_as<T>(self).length(index); });
    };
    table.read = [](void* self, int64_t index, uint64_t key, rt_sample* out) {
      return guard([&] { self_as<T>(self).read(index, RandomKey(key), Sample(out)); });
    };
    if constexpr (requires { &T::block_end; }) {
      table.block_end = [](void* self, int64_t index, int64_t* out) {
        return guard([&] { *out = self_as<T>(self).block_end(index); });
      };
    }
    if constexpr (requires { &T::stand_in; }) {
      table.stand_in = [](const rt_options* options, const rt_blueprint* model, rt_sample* out) {
        return guard([&] { T::stand_in(Options(options), Blueprint(model), Sample(out)); });
      };
    }
    return table;
  }();
  rt_plugin plugin = describe_plugin<T>();
  plugin.dataset = &api;
  plugin.extension = contents_extension<T>;
  return plugin;
}

}  // namespace detail
}  // namespace rt

#define RT_DATASET_PLUGIN(Type) RT_DETAIL_PLUGIN(::rt::detail::describe_dataset<Type>())
