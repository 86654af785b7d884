#pragma once

#include "plugin/plugin.h"

namespace runtime {

struct PluginSection {
  // Reads a key of the host's, unless the plugin's own option has taken its place.
  template <typename T>
  std::optional<T> host_value(const std::string& key) const {
    return declares(plugin->options(), key) ? std::nullopt : settings.find<T>(key);
  }

  const Plugin* plugin = nullptr;
  Section settings;
};

// Returns the options of the plugin that the section's `plugin` key names.
Declarations options_of_plugin(const std::string& name, RawSection raw, PluginKind kind,
                               const PluginSearch& search);

// Checks the section against `declarations`, which are the host's, and the options of its plugin.
// With `is_planned`, it relaxes the options that only name data or weights.
PluginSection with_plugin(const std::string& name, RawSection raw, PluginKind kind,
                          Declarations declarations, const PluginSearch& search,
                          bool is_planned = false);

}  // namespace runtime
