// Works out which ranks this process runs, from its flags and its launcher's variables.
#pragma once

#include <optional>
#include <string>

#include "comm/world.h"

namespace runtime {

constexpr int kMaxLocalRanks = 1024;

struct LaunchFlags {
  int ranks = 1;  // on this node
  std::optional<int> nodes, node_rank;
  std::optional<std::string> master;
  std::optional<uint16_t> port;
  int max_restarts = 0;
};

struct RankAssignment {
  World first;  // the first of this process's consecutive ranks
  int count = 1;
  bool shares_cores = false;  // with the node's other ranks, which another launcher started
  bool has_launcher = false;
};

RankAssignment assign_ranks(const LaunchFlags& flags);

}  // namespace runtime
