// Estimates a step's time by replaying the stages' traces, with compute and links in parallel.
#pragma once

#include "comm/dry_transfers.h"

namespace runtime {

struct Hardware {
  double flops_per_second;
  // These are the bytes per second that one rank can send.
  double bandwidth_within_node, bandwidth_between_nodes;
};

inline bool crosses_nodes(const dry::Transfer& transfer, int node_size) {
  const std::vector<int>& ranks = transfer.ranks;
  return transfer.peer < 0 ? ranks.front() / node_size != ranks.back() / node_size
                           : ranks[transfer.own] / node_size != ranks[transfer.peer] / node_size;
}

// `traces` has one rank of each stage. The other ranks of a stage are taken to keep pace with it.
double replay(const std::vector<dry::Trace>& traces, const Hardware& hardware, int node_size);

}  // namespace runtime
