#pragma once

#include "workspace.h"

// A tiny Pixtral. Of seven samples two have images, so that most ranks and the second step have
// none.
class Vlm : public Workspace {
 public:
  Vlm();

  // Each sample's images, as heights and widths.
  void write_talks(const std::vector<std::vector<double>>& sizes, int64_t spare_tokens = 0) const;
};
