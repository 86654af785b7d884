#pragma once

#include <torch/csrc/distributed/c10d/Backend.hpp>
#include <torch/csrc/distributed/c10d/Store.hpp>

#include <chrono>
#include <string>
#include <vector>

#include "comm/watchdog/flight_recorder.h"

namespace runtime {

struct Rendezvous {
  c10::intrusive_ptr<c10d::Store> store;  // private to the group
  std::string name;
  int rank;
  int size;
  std::vector<int> world_ranks;
  std::chrono::milliseconds timeout;
  std::string own_address;
  bool spans_nodes;
  FlightRecorder* recorder;
};

c10::intrusive_ptr<c10d::Backend> make_gloo(const Rendezvous& rendezvous);
c10::intrusive_ptr<c10d::Backend> make_nccl(const Rendezvous& rendezvous);
// Returns sizes in bytes that together trigger each of NCCL's algorithms.
std::vector<int64_t> nccl_algorithm_sizes();
// Wraps `gloo` in the shared-memory backend if all its ranks pass the same `node` and may read each
// other's memory, and returns null otherwise. All ranks of the group must call it.
c10::intrusive_ptr<c10d::Backend> make_shared_memory(const c10::intrusive_ptr<c10d::Backend>& gloo,
                                                     int64_t node);

}  // namespace runtime
