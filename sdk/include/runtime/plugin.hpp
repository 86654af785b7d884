// The descriptor that every kind of plugin shares.
#pragma once

#include <runtime/option.hpp>

#include <string_view>
#include <vector>

namespace rt::detail {

template <typename T>
T& self_as(void* self) {
  return *static_cast<T*>(self);
}

// Returns T::options() as the ABI's null-terminated list.
template <typename T>
const rt_option* const* option_list() {
  static const std::vector<Option> options = T::options();
  static const std::vector<const rt_option*> pointers = [] {
    std::vector<const rt_option*> list;
    list.reserve(options.size() + 1);
    for (const Option& option : options) list.push_back(&option);
    list.push_back(nullptr);
    return list;
  }();
  return pointers.data();
}

// Returns the contents extension if `name` asks for it and `T` has contents_hash(), or else null.
template <typename T>
const void* contents_extension([[maybe_unused]] const char* name) {
#if RT_ABI_MINOR >= 1
  if constexpr (requires { &T::contents_hash; }) {
    static const rt_contents_extension extension = [] {
      auto table = sized<rt_contents_extension>();
      table.hash = [](void* self, uint64_t* out) {
        return guard([&] { *out = self_as<T>(self).contents_hash(); });
      };
      if constexpr (requires { &T::sample_files; }) {
        table.file = [](void* self, int64_t index, const char** out) {
          return guard([&] {
            const auto& files = self_as<T>(self).sample_files();
            *out = index < std::ssize(files) ? files[index].c_str() : nullptr;
          });
        };
      }
      return table;
    }();
    if (std::string_view(name) == RT_CONTENTS_EXTENSION) return &extension;
  }
#endif
  return nullptr;
}

// `T` has the static members `name`, `summary` and `options()`.
template <typename T>
rt_plugin describe_plugin() {
  auto plugin = sized<rt_plugin>();
  plugin.abi_major = RT_ABI_MAJOR;
  plugin.abi_minor = RT_ABI_MINOR;
  plugin.name = T::name;
  plugin.summary = T::summary;
  plugin.options = option_list<T>();
  plugin.destroy = [](void* self) { delete static_cast<T*>(self); };
  return plugin;
}

}  // namespace rt::detail

#define RT_DETAIL_PLUGIN(description)                                               \
  extern "C" const rt_plugin* runtime_plugin(const rt_host* host) {                 \
    ::rt::detail::host_table = host;                                                \
    try {                                                                           \
      static const rt_plugin plugin = (description);                                \
      return &plugin;                                                               \
    } catch (const std::exception& error) {                                         \
      if (host->abi_major == RT_ABI_MAJOR) host->log(RT_LOG_WARNING, error.what()); \
      return nullptr;                                                               \
    } catch (...) {                                                                 \
      return nullptr;                                                               \
    }                                                                               \
  }
