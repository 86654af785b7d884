#pragma once

#include <cstdint>

namespace runtime {

// This process among the ranks of a job, all of which are on this host.
struct World {
  int rank = 0;
  int size = 1;
  int cores = 1;            // this rank's share
  uint16_t store_port = 0;  // on loopback
  int store_socket = -1;    // already listening on it; rank 0 serves the rendezvous there
};

}  // namespace runtime
