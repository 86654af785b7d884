// To write a logger plugin, define a class and end the file with RT_LOGGER_PLUGIN(YourLogger). The
// class needs these members:
//
//   static constexpr const char* name, summary;
//   static std::vector<rt::Option> options();
//   YourLogger(const rt::Options& options, const rt::Run& run);
//
// Add any of these, which rt_logger_api explains:
//
//   void metrics(int64_t step, std::span<const rt_named_value> values);
//   void images(int64_t step, const std::string& group, const std::vector<rt::Run::Path>& files);
//   void texts(int64_t step, const std::string& group, const std::vector<rt::Run::Path>& files);
//   void flush();
//   void finish(int exit_status);
//
// All of them run on the logger's own thread. They may block, and an exception is only a warning.
#pragma once

#include <runtime/plugin.hpp>

#include <filesystem>
#include <span>
#include <string>
#include <vector>

namespace rt {

// rt_run_info explains the members.
struct Run {
  using Path = std::filesystem::path;

  Path folder;
  std::string id, task;  // The task is empty in training.
  int64_t step;
  std::span<const rt_setting> settings;
};

namespace detail {

template <typename T, auto Member>
rt_error* pass_files(void* self, int64_t step, const char* group, const char* const* paths,
                     int64_t count) {
  return guard([&] {
    (self_as<T>(self).*Member)(step, group, std::vector<Run::Path>(paths, paths + count));
  });
}

template <typename T>
rt_plugin describe_logger() {
  static const rt_logger_api api = [] {
    auto table = sized<rt_logger_api>();
    table.create = [](const rt_options* options, const rt_run_info* run, void** self) {
      return guard([&] {
        *self =
            new T(Options(options), Run{run->folder, run->id, run->task != nullptr ? run->task : "",
                                        run->step, std::span(run->settings, run->setting_count)});
      });
    };
    if constexpr (requires { &T::metrics; }) {
      table.metrics = [](void* self, int64_t step, const rt_named_value* values, int64_t count) {
        return guard([&] { self_as<T>(self).metrics(step, std::span(values, count)); });
      };
    }
    if constexpr (requires { &T::images; }) table.images = pass_files<T, &T::images>;
    if constexpr (requires { &T::texts; }) table.texts = pass_files<T, &T::texts>;
    if constexpr (requires { &T::flush; })
      table.flush = [](void* self) { return guard([&] { self_as<T>(self).flush(); }); };
    if constexpr (requires { &T::finish; }) {
      table.finish = [](void* self, int32_t exit_status) {
        return guard([&] { self_as<T>(self).finish(exit_status); });
      };
    }
    return table;
  }();
  rt_plugin plugin = describe_plugin<T>();
  plugin.logger = &api;
  return plugin;
}

}  // namespace detail
}  // namespace rt

#define RT_LOGGER_PLUGIN(Type) RT_DETAIL_PLUGIN(::rt::detail::describe_logger<Type>())
