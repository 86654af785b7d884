// Code on simulated GPUs, in a process for each rank, since a violation ends the process.
#pragma once

#include <ATen/core/Tensor.h>
#include <c10/util/Logging.h>

#include <functional>
#include <string>
#include <vector>

#include "comm/group.h"

// Logging.h has a CHECK too. It is included above so that it cannot replace doctest's later.
#undef CHECK
#include <doctest/doctest.h>

namespace runtime::sim {

struct Trial {
  bool is_planted;
  int rank;
  // Of all ranks. Each name has a communicator of its own.
  std::function<Group&(const std::string& name)> group;
};

using Body = std::function<void(const Trial&)>;

struct Setting {
  int ranks = 1;
  const char* capability = "9.0";
};

// Runs `body` without the fault, which must pass, and with it, which must end in a violation whose
// message has each of `parts`.
void check_caught(const std::vector<std::string>& parts, const Body& body, Setting setting = {});
// `body` fails by throwing.
void check_passes(const Body& body, Setting setting = {});

// Ones on the GPU.
at::Tensor ones(at::IntArrayRef shape, c10::ScalarType type = at::kFloat);

}  // namespace runtime::sim
