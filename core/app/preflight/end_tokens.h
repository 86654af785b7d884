// In a base model's head, the rows of tokens that it never saw are nearly identical. While the head
// is frozen, none of those tokens can become likelier than the others.
#pragma once

#include <optional>
#include <string>

#include "model/model.h"

namespace runtime {

// Returns the parameter that the model's property "output.head" names.
std::optional<int32_t> output_head(const Blueprint& model);

struct UntrainedToken {
  std::string text;
  int64_t lookalikes;
};

// Returns an end token that is a label in the data and has an untrained row in `head`.
std::optional<UntrainedToken> untrained_end_token(const Experiment& experiment, const Model& model,
                                                  int32_t head);

}  // namespace runtime
