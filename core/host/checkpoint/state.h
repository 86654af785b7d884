#pragma once

#include "model/parameter.h"

namespace runtime {

constexpr const char* kWeightRole = "weight";
constexpr const char* kEmaRole = "ema";

// A StateTensor is a weight, its EMA or a moment, flat and laid out like the parameter's master.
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

inline std::string state_name(const std::string& role, const std::string& parameter) {
  return role + "/" + parameter;
}

// Returns a piece's key in a rank's file.
inline std::string piece_name(const std::string& state_name, const Shape& offset) {
  return fmt::format("{}@{}", state_name, fmt::join(offset, ","));
}

}  // namespace runtime
