#pragma once

#include "model/parameter.h"

namespace runtime {

constexpr const char* kWeightRole = "weight";
constexpr const char* kEmaRole = "ema";

// A flat tensor laid out like a parameter's master: the weight itself, its average, or a moment.
struct StateTensor {
  std::string role;
  const Parameter* parameter;
  at::Tensor flat;
};

using State = std::vector<StateTensor>;

inline State weight_state(const Parameters& parameters) {
  State state;
  for (const Parameter& parameter : parameters) {
    state.push_back({kWeightRole, &parameter, parameter.master});
  }
  return state;
}

// A piece's key in a rank's file is this, then "@" and its offset.
inline std::string state_name(const std::string& role, const std::string& parameter) {
  return role + "/" + parameter;
}

}  // namespace runtime
