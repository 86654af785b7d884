// Reads [data], [mix.NAME] and [validation], each of which inherits keys from the one before.
#pragma once

#include "plugin/plugin_section.h"

namespace runtime {

struct ValidationSection : PluginSection {
  std::string held_out_of{};  // the name of the section whose held-out samples it scores, or ""
};

// Returns each [mix.NAME] in the order of their names, or else [data].
std::vector<PluginSection> training_sections(const Document& document, const PluginSearch& search,
                                             bool is_planned);
// Returns one section for each dataset that holds samples out, or else [validation] if there is
// one.
std::vector<ValidationSection> validation_sections(const Document& document,
                                                   const std::vector<PluginSection>& training,
                                                   const PluginSearch& search);

}  // namespace runtime
