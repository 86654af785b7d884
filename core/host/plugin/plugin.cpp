#include "plugin/plugin.h"

#include <boost/dll/shared_library.hpp>

#include <map>

#include "base/constants.h"
#include "base/paths.h"
#include "base/text.h"
#include "plugin/boundary.h"
#include "settings/options.h"

namespace runtime {
namespace {

constexpr const char* kEntrySymbol = "runtime_plugin";

const rt_plugin* open_descriptor(const fs::path& path, const rt_host& host) {
  namespace dll = boost::dll;
  static auto& libraries = *new std::vector<dll::shared_library>();  // outlives static destructors
  const rt_plugin* descriptor = nullptr;
  const auto no_plugin = [&](const std::string& reason) {
    return new rt_error(RT_BAD_INPUT,
                        fmt::format("{}: not a plugin, since {}", path.string(), reason));
  };
  // Loading runs the plugin's static constructors, which may crash.
  PluginCall::run({path.c_str(), kEntrySymbol}, [&]() -> rt_error* {
    try {
      libraries.emplace_back(path, dll::load_mode::rtld_now | dll::load_mode::rtld_local);
    } catch (const std::exception& error) {
      return no_plugin(fmt::format("it cannot be loaded: {}", error.what()));
    }
    if (!libraries.back().has(kEntrySymbol))
      return no_plugin(fmt::format("it does not export {}; build it with the SDK", kEntrySymbol));
    descriptor = libraries.back().get<decltype(runtime_plugin)>(kEntrySymbol)(&host);
    return nullptr;
  });
  return descriptor;
}

Declarations read_options(const fs::path& path, const rt_option* const* list) {
  Declarations options;
  for (const auto* const* next = list; next != nullptr && *next != nullptr; ++next) {
    rt_option option = widen(*next);
    if (option.name == nullptr || option.type < RT_OPTION_BOOL || option.type > RT_OPTION_PATH) {
      refuse("{}: its option {} needs a name and a known type", path.string(), options.size());
    }
    const std::string_view name = option.name;
    const auto is_bare = [](unsigned char c) {
      return std::isalnum(c) != 0 || c == '_' || c == '-';
    };
    if (name.empty() || !std::ranges::all_of(name, is_bare))
      refuse("{}: got an option named \"{}\", expected only letters, digits, _ and -",
             path.string(), name);
    check_flags(option.flags, RT_OPTION_TRAINING_ONLY,
                fmt::format("{}: its option {}", path.string(), name));
    if (option.help == nullptr) option.help = "";
    options.push_back(option);
  }
  return options;
}

void refuse_host_keys(const Plugin& plugin, const char* section) {
  for (const rt_option& own : host_options(section)) {
    if (declares(plugin.options(), own.name) && !yields_to_plugins(own.name))
      refuse("{}: it declares the option \"{}\", which is the host's in [{}]; rename it",
             plugin.path().string(), own.name, section);
  }
}

}  // namespace

const char* to_string(PluginKind kind) {
  constexpr std::array kNames{"model", "data", "strategy", "logger"};
  return kNames.at(static_cast<size_t>(kind));
}

const Plugin& Plugin::load(const fs::path& path, const rt_host& host) {
  static std::map<fs::path, Plugin> loaded;
  const fs::path key = fs::canonical(path);
  const auto found = loaded.find(key);
  return found != loaded.end() ? found->second
                               : loaded.emplace(key, Plugin(key, host)).first->second;
}

Plugin::Plugin(fs::path path, const rt_host& host) : path_(std::move(path)) {
  const rt_plugin* given = open_descriptor(path_, host);
  if (given == nullptr) refuse("{}: its {} returned no descriptor", path_.string(), kEntrySymbol);
  if (given->abi_major != RT_ABI_MAJOR || given->abi_minor > RT_ABI_MINOR) {
    refuse("{}: built for plugin ABI {}.{}, but this runtime has {}.{}; rebuild it with this SDK",
           path_.string(), given->abi_major, given->abi_minor, RT_ABI_MAJOR, RT_ABI_MINOR);
  }
  descriptor_ = widen(given);
  const int kinds = static_cast<int>(descriptor_.model != nullptr) +
                    static_cast<int>(descriptor_.dataset != nullptr) +
                    static_cast<int>(descriptor_.strategy != nullptr) +
                    static_cast<int>(descriptor_.logger != nullptr);
  if (descriptor_.name == nullptr || kinds != 1) {
    refuse(
        "{}: its descriptor needs a name, and exactly one of model, dataset, strategy and logger",
        path_.string());
  }
  if (descriptor_.logger != nullptr && widen(descriptor_.logger).create == nullptr)
    refuse("{}: a logger needs create", path_.string());
  if (descriptor_.summary == nullptr) descriptor_.summary = "";
  options_ = read_options(path_, descriptor_.options);
  refuse_host_keys(*this, to_string(kind()));
  if (kind() == PluginKind::kDataset) refuse_host_keys(*this, "validation");
  for (const auto& [name, wanted] : kTaskExtensions) {
    const void* offered = extension(wanted);
    if (offered == nullptr) continue;
    const rt_task_extension api = widen(static_cast<const rt_task_extension*>(offered));
    if (api.create == nullptr || api.run == nullptr)
      refuse("{}: its {} needs create and run", path_.string(), wanted);
    tasks_[name] = {api, read_options(path_, api.options)};
  }
}

const void* Plugin::extension(const char* name) const {
  const void* offered = nullptr;
  call("extension", nullptr, [&]() -> rt_error* {
    if (descriptor_.extension != nullptr) offered = descriptor_.extension(name);
    return nullptr;
  });
  return offered;
}

PluginKind Plugin::kind() const {
  if (descriptor_.model != nullptr) return PluginKind::kModel;
  if (descriptor_.logger != nullptr) return PluginKind::kLogger;
  return descriptor_.dataset != nullptr ? PluginKind::kDataset : PluginKind::kStrategy;
}

PluginInstance::PluginInstance(const Plugin& plugin, const std::function<rt_error*(void**)>& create)
    : plugin_(plugin) {
  plugin.call("create", nullptr, [&] { return create(&self_); });
}

PluginInstance::~PluginInstance() {
  PluginCall::destroy({plugin_.descriptor().name, "destroy"}, plugin_.descriptor().destroy, self_);
}

PluginSearch::PluginSearch(const rt_host& host, const std::vector<std::string>& first_folders)
    : host_(host), folders_(first_folders) {
  const char* variable = std::getenv("RUNTIME_PLUGIN_PATH");
  for (const std::string& folder : split(variable != nullptr ? variable : "", ':')) {
    folders_.push_back(folder);
  }
  folders_.push_back(program_path().parent_path().string());
  folders_.push_back((program_tree() / "lib/runtime/plugins").string());
}

bool PluginSearch::is_path(const std::string& wanted) {
  return wanted.ends_with(".so") || wanted.find('/') != std::string::npos;
}

std::optional<fs::path> PluginSearch::locate(const std::string& wanted) const {
  if (is_path(wanted)) return fs::exists(wanted) ? std::optional(wanted) : std::nullopt;
  for (const std::string& folder : folders_) {
    if (fs::path file = fs::path(folder) / (wanted + ".so"); fs::exists(file)) return file;
  }
  return std::nullopt;
}

const Plugin* PluginSearch::find(const std::string& wanted, std::optional<PluginKind> kind,
                                 const std::string& where) const {
  const std::optional<fs::path> file = locate(wanted);
  if (!file) {
    const std::vector<std::string> known = names(kind);
    refuse("{}: there is no plugin \"{}\".{} {}", where, wanted,
           known.empty() ? "" : fmt::format(" Did you mean \"{}\"?", nearest(wanted, known)),
           describe(kind));
  }
  const Plugin* plugin = nullptr;
  try {
    plugin = &load(*file);
  } catch (const Error& error) {
    refuse("{}: {}", where, error.what());
  }
  if (kind && plugin->kind() != *kind) {
    refuse("{}: {} is a {} plugin, expected a {} plugin. {}", where, wanted,
           to_string(plugin->kind()), to_string(*kind), describe(kind));
  }
  return plugin;
}

std::vector<const Plugin*> PluginSearch::installed(std::vector<std::string>& problems) const {
  std::map<fs::path, fs::path> files;  // by name; the first folder wins
  for (const std::string& folder : folders_) {
    std::error_code absent;
    for (const auto& entry : fs::directory_iterator(folder, absent)) {
      if (entry.path().extension() == ".so") files.try_emplace(entry.path().stem(), entry.path());
    }
  }
  std::vector<const Plugin*> plugins;
  for (const auto& [name, path] : files) {
    try {
      plugins.push_back(&load(path));
    } catch (const std::exception& error) {
      problems.emplace_back(error.what());
    }
  }
  return plugins;
}

std::vector<std::string> PluginSearch::names(std::optional<PluginKind> kind) const {
  std::vector<std::string> names, problems;
  for (const Plugin* plugin : installed(problems)) {
    if (!kind || plugin->kind() == *kind) names.push_back(plugin->path().stem().string());
  }
  return names;
}

std::string PluginSearch::describe(std::optional<PluginKind> kind) const {
  const std::vector<std::string> found = names(kind);
  return fmt::format(
      "Found: {}. Looked in: {}. Add a folder with run.plugin_path or "
      "RUNTIME_PLUGIN_PATH.",
      found.empty() ? "none" : fmt::format("{}", fmt::join(found, ", ")),
      fmt::join(folders_, ", "));
}

}  // namespace runtime
