#include "cli/listing.h"

#include <spdlog/spdlog.h>

#include <algorithm>

#include "bindings/host_table.h"
#include "plugin/plugin.h"
#include "settings/options.h"

namespace runtime {

void print_plugins(const std::optional<std::string>& name) {
  const PluginSearch search(host_table());
  if (name) {
    const Plugin& plugin = *search.find(*name, std::nullopt, "runtime plugins");
    fmt::print("{} ({}): {}\n{}\n\nOptions:\n{}", plugin.name(), to_string(plugin.kind()),
               plugin.descriptor().summary, plugin.path().string(),
               plugin.options().empty() ? "  none\n" : describe_options(plugin.options()));
    for (const auto& [task, offer] : plugin.tasks())
      fmt::print("\n[{}], for `runtime {}`:\n{}", task, task, describe_options(offer.options));
    return;
  }
  std::vector<std::string> problems;
  std::vector<const Plugin*> plugins = search.installed(problems);
  std::ranges::stable_sort(plugins, {}, &Plugin::kind);
  for (const Plugin* plugin : plugins) {
    fmt::print("{:<9} {:<16} {}\n", to_string(plugin->kind()), plugin->path().stem().string(),
               plugin->descriptor().summary);
  }
  if (plugins.empty()) spdlog::warn("{}", search.describe(std::nullopt));
  for (const std::string& problem : problems) spdlog::warn("{}", problem);
}

std::string describe_host_options() {
  std::string text =
      "Config keys (`runtime plugins NAME` lists the keys that a plugin adds, such as data.path;\n"
      "[mix.NAME] and [validation] also take any key of [data]):\n";
  for (const auto& [section, options] : host_options()) {
    text += fmt::format("\n[{}{}]\n{}", section, has_subsections(section) ? ".NAME" : "",
                        describe_options(options));
  }
  return text;
}

}  // namespace runtime
