#include "cli/reference.h"

#include <boost/algorithm/string/replace.hpp>

#include "bindings/host_table.h"
#include "plugin/plugin.h"
#include "settings/options.h"

namespace runtime {
namespace {

std::string as_cell(std::string text) {
  for (const std::string mark : {"\\", "|", "*", "<"}) boost::replace_all(text, mark, "\\" + mark);
  return text;
}

std::string table_of(const std::string& section, const Declarations& options) {
  if (options.empty()) return "\nIt has no keys.\n";
  std::string text = "\n| key | takes | default | |\n|---|---|---|---|\n";
  for (const rt_option& option : options) {
    const std::string unless_set = (option.flags & RT_OPTION_REQUIRED) != 0 ? "required"
                                   : option.default_value != nullptr
                                       ? fmt::format("`{}`", option.default_value)
                                       : "";
    text += fmt::format(
        "| `{}.{}` | {} | {} | {}{} |\n", section, option.name, describe_expected(option),
        unless_set, as_cell(option.help),
        option.alternative != nullptr ? fmt::format(". Replaces `{}`", option.alternative) : "");
  }
  return text;
}

}  // namespace

std::string config_reference() {
  std::string text =
      "# Config reference\n\n"
      "`runtime plugins --reference` writes this page from the declared options. [Running and\n"
      "configuring](configuration.md) explains the file.\n\n## The host\n";
  for (const auto& [name, options] : host_options()) {
    const std::string section = has_subsections(name) ? name + ".NAME" : name;
    text += fmt::format("\n### [{}]\n{}", section, table_of(section, options));
  }
  std::vector<std::string> problems;
  const std::vector<const Plugin*> plugins = PluginSearch(host_table()).installed(problems);
  if (!problems.empty()) refuse("{}", problems.front());
  for (const auto& [kind, heading] : {std::pair(PluginKind::kModel, "Models"),
                                      {PluginKind::kDataset, "Datasets"},
                                      {PluginKind::kStrategy, "Strategies"},
                                      {PluginKind::kLogger, "Loggers"}}) {
    text += fmt::format("\n## {}\n", heading);
    for (const Plugin* plugin : plugins) {
      if (plugin->kind() != kind) continue;
      const std::string section =
          to_string(kind) + (has_subsections(to_string(kind)) ? "." + plugin->name() : "");
      text +=
          fmt::format("\n### {}\n\n{}.\n{}", plugin->name(), as_cell(plugin->descriptor().summary),
                      table_of(section, plugin->options()));
      for (const auto& [task, offer] : plugin->tasks()) {
        if (!offer.options.empty())
          text += fmt::format("\nFor `runtime {}`:\n{}", task, table_of(task, offer.options));
      }
    }
  }
  return text;
}

}  // namespace runtime
