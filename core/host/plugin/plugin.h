// Finds, loads and instantiates plugins.
#pragma once

#include <runtime/abi.h>

#include <array>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "base/file.h"
#include "config/section.h"
#include "plugin/call.h"

namespace runtime {

enum class PluginKind : uint8_t { kModel, kDataset, kStrategy, kLogger };

const char* to_string(PluginKind kind);

// A model implements these commands itself. Each has a config section of the same name.
constexpr std::array<std::pair<const char*, const char*>, 3> kTaskExtensions{
    {{"predict", RT_PREDICT_EXTENSION},
     {"prepare", RT_PREPARE_EXTENSION},
     {"sample", RT_SAMPLE_EXTENSION}}};

struct TaskOffer {
  rt_task_extension api;
  Declarations options;
};

class Plugin {
 public:
  // Loads each file once, and never unloads it: tensors may still point into its code.
  static const Plugin& load(const fs::path& path, const rt_host& host);

  const fs::path& path() const { return path_; }
  const rt_plugin& descriptor() const { return descriptor_; }
  std::string name() const { return descriptor_.name; }
  PluginKind kind() const;
  const Declarations& options() const { return options_; }
  const std::map<std::string, TaskOffer>& tasks() const { return tasks_; }
  const void* extension(const char* name) const;

  // Calls into the plugin through PluginCall::run.
  template <typename Body>
  void call(const char* function, const char* subject, const Body& body) const {
    PluginCall::run({descriptor_.name, function, subject}, body);
  }

 private:
  Plugin(fs::path path, const rt_host& host);

  fs::path path_;
  rt_plugin descriptor_{};
  Declarations options_;
  std::map<std::string, TaskOffer> tasks_;
};

// Owns the state behind a plugin's `self` pointer.
class PluginInstance {
 public:
  PluginInstance(const Plugin& plugin, const std::function<rt_error*(void**)>& create);
  PluginInstance(const PluginInstance&) = delete;
  PluginInstance& operator=(const PluginInstance&) = delete;
  ~PluginInstance();

  const Plugin& plugin() const { return plugin_; }
  void* self() const { return self_; }
  // Calls one of the plugin's functions with `self` and the arguments, and throws its error.
  template <typename Function, typename... Arguments>
  void call(const char* name, const char* subject, Function function,
            Arguments... arguments) const {
    plugin_.call(name, subject, [&] { return function(self_, arguments...); });
  }

 private:
  const Plugin& plugin_;
  void* self_ = nullptr;
};

class PluginSearch {
 public:
  // Looks in `first_folders`, in RUNTIME_PLUGIN_PATH, then beside the program.
  explicit PluginSearch(const rt_host& host, const std::vector<std::string>& first_folders = {});

  const Plugin& load(const fs::path& file) const { return Plugin::load(file, host_); }

  static bool is_path(const std::string& wanted);

  std::optional<fs::path> locate(const std::string& wanted) const;
  // Finds a plugin by name or path, or throws an error whose message starts with `where`.
  const Plugin* find(const std::string& wanted, std::optional<PluginKind> kind,
                     const std::string& where) const;
  // Loads every plugin in the search path. Files that fail to load are reported in `problems`.
  std::vector<const Plugin*> installed(std::vector<std::string>& problems) const;
  // Lists the plugins found and the folders searched, for an error message.
  std::string describe(std::optional<PluginKind> kind) const;

 private:
  std::vector<std::string> names(std::optional<PluginKind> kind) const;

  const rt_host& host_;
  std::vector<std::string> folders_;
};

}  // namespace runtime
