// To write a dataset plugin, define a class and end the file with RT_DATASET_PLUGIN(YourData). The
// class needs these members:
//
//   static constexpr const char* name, summary;
//   static std::vector<rt::Option> options();
//   YourData(const rt::Options& options, const rt::Blueprint& model);
//   int64_t size() const;
//   int64_t length(int64_t index) const;
//   void read(int64_t index, const rt::RandomKey& key, const rt::Sample& sample) const;
//
// Add this if samples are cheap to read only together with their neighbours:
//
//   int64_t block_end(int64_t index) const;
//
// Add this to tell `runtime plan` how large a sample gets, without opening any data:
//
//   static void stand_in(const rt::Options&, const rt::Blueprint& model, const rt::Sample& sample);
//
// Add the first of these so that a resumed run notices changed data (see RT_CONTENTS_EXTENSION).
// Add both so that the host also notices a file that is used for training and for validation:
//
//   uint64_t contents_hash() const;
//   const std::vector<std::filesystem::path>& sample_files() const;
//
// Add these to start on large data without reading all of it. Unless shards() returns null, it
// replaces size(), length(), read() and the two members above:
//
//   YourData(const rt::Options& options, const rt::Blueprint& model, rt::Streaming streaming = {});
//   const rt::Shards* shards() const;
//
// Add this to answer rt::Model::data_property with whole lines of text, or with "":
//
//   static std::string property(const rt::Options& options, const std::string& name);
//
// The const members run on several threads at a time.
#pragma once

#include <runtime/blueprint.hpp>
#include <runtime/plugin.hpp>
#include <runtime/random.hpp>
#include <runtime/sample.hpp>
#include <runtime/streaming.hpp>

namespace rt::detail {

template <typename T>
const void* properties_extension([[maybe_unused]] const char* name) {
#if RT_ABI_MINOR >= 1
  if constexpr (requires(Options options) { T::property(options, ""); }) {
    static const rt_properties_extension extension{
        sizeof(rt_properties_extension), [](const rt_options* options, const char* wanted,
                                            rt_error* (*give)(void*, const char*), void* context) {
          return guard(
              [&] { check(give(context, T::property(Options(options), wanted).c_str())); });
        }};
    if (std::string_view(name) == RT_PROPERTIES_EXTENSION) return &extension;
  }
#endif
  return nullptr;
}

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
  plugin.extension = [](const char* name) {
    if (const void* streaming = streaming_extension<T>(name)) return streaming;
    if (const void* properties = properties_extension<T>(name)) return properties;
    return contents_extension<T>(name);
  };
  return plugin;
}

}  // namespace rt::detail

#define RT_DATASET_PLUGIN(Type) RT_DETAIL_PLUGIN(::rt::detail::describe_dataset<Type>())
