#include <dlfcn.h>

#include <set>

#include "check/checks.h"
#include "settings/options.h"

namespace runtime {
namespace {

template <typename Struct>
void check_size(const Struct* given, const char* name) {
  if (given == nullptr) return;
  const size_t size = given->struct_size;
  if (size <= sizeof(size_t) || size > sizeof(Struct) || size % alignof(Struct) != 0)
    fail("the struct_size of its {} is {}; set it to the struct's sizeof", name, size);
}

void check_declarations(const std::string& section, Declarations options) {
  std::set<std::string> names;
  for (rt_option& option : options) {
    if (!names.insert(option.name).second) fail("the option {} is declared twice", option.name);
    if (*option.help == '\0') fail("the option {} has no help text", option.name);
    if (std::exchange(option.flags, option.flags & ~RT_OPTION_REQUIRED) & RT_OPTION_REQUIRED &&
        option.default_value != nullptr)
      fail("the option {} is required, so its default is never used", option.name);
  }
  for (const rt_option& option : options) {
    if (option.alternative != nullptr && !names.contains(option.alternative))
      fail("the option {} replaces {}, which is not declared", option.name, option.alternative);
  }
  // Constructing the section validates the defaults like a user's values.
  const Section defaults(section, options, {{"its defaults"}});
}

}  // namespace

std::string check_descriptor(const fs::path& path) {
  const Plugin& plugin = Plugin::load(path, host_table());
  const rt_plugin& descriptor = plugin.descriptor();
  check_size(descriptor.model, "rt_model_api");
  check_size(descriptor.dataset, "rt_dataset_api");
  check_size(descriptor.strategy, "rt_strategy_api");
  check_size(descriptor.logger, "rt_logger_api");
  if (*descriptor.summary == '\0') fail("it has no summary for `runtime plugins`");
  if (plugin.extension("runtime.of-a-later-version/1") != nullptr)
    fail("it offers an extension that it cannot know; return null for unknown names");
  // dlsym on the plugin's handle searches its dependencies, and not the host's.
  const std::unique_ptr<void, int (*)(void*)> library(
      dlopen(plugin.path().c_str(), RTLD_NOW | RTLD_NOLOAD), dlclose);
  if (dlsym(library.get(), "_ZN3c1015GetCPUAllocatorEv") != nullptr)
    fail("it links LibTorch, so it would run only on that version; use the host's operators");
  return fmt::format("the {} plugin {}, for ABI {}.{}", to_string(plugin.kind()), plugin.name(),
                     descriptor.abi_major, descriptor.abi_minor);
}

std::string check_options(const Plugin& plugin) {
  Declarations options = host_options(to_string(plugin.kind()));
  std::ranges::copy(plugin.options(), std::back_inserter(options));
  check_declarations(to_string(plugin.kind()), options);
  for (const auto& [name, task] : plugin.tasks()) check_declarations(name, task.options);
  return fmt::format("{} declared", plugin.options().size());
}

}  // namespace runtime
