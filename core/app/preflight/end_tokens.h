// A base model's head has rows for tokens that it never saw, and these rows are all alike. While
// the head is frozen, none of those tokens can become likelier than the others.
#pragma once

#include <optional>
#include <string>

#include "model/model.h"

namespace runtime {

// The parameter that the model's property "output.head" names.
std::optional<int32_t> output_head(const Blueprint& model);

struct UntrainedToken {
  std::string text;
  int64_t lookalikes;
};

// One of the model's end tokens that the data teaches, and that has such a row in `head`.
std::optional<UntrainedToken> untrained_end_token(const Experiment& experiment, const Model& model,
                                                  int32_t head);

}  // namespace runtime
