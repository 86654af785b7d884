#pragma once

#include "harness/workspace.h"

// A tiny Pixtral. Of seven samples two have images, so that most ranks and the second step have
// none.
class Vlm : public Workspace {
 public:
  Vlm();

  // `sizes` lists the height and width of each image of each sample.
  void write_conversations(const std::vector<std::vector<double>>& sizes,
                           int64_t spare_tokens = 0) const;
};
