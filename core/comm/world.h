#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <string>
#include <vector>

#include "base/error.h"

namespace runtime {

class Meeting;

constexpr const char* kLoopback = "127.0.0.1";

// This process among the ranks of a job.
struct World {
  int rank = 0, size = 1;
  int local_rank = 0, host_size = 1;
  int cores = 1;     // this rank's share
  int restarts = 0;  // of the job so far, by any launcher
  bool has_own_launcher = false;
  std::vector<int> launcher_cores;  // those that our own launcher shares out among its ranks
  std::chrono::steady_clock::time_point launched = std::chrono::steady_clock::now();

  std::string master = kLoopback;  // the host of rank 0
  uint16_t store_port = 0;
  int store_socket = -1;    // for rank 0, already listening on that port
  uint16_t agent_port = 0;  // of the store that torchrun serves on that host

  // Ends the process at once, from any thread. `is_echo`: other ranks were told the same.
  std::function<void(const Error& error, bool is_echo)> abort;
  Meeting* meeting = nullptr;  // set by run_watched

  bool spans_hosts() const { return host_size < size; }
  std::string first_host() const { return spans_hosts() ? master : kLoopback; }
  // Whether other machines must be able to connect.
  bool is_public() const {
    return spans_hosts() && master != kLoopback && master != "localhost" && master != "::1";
  }
};

}  // namespace runtime
