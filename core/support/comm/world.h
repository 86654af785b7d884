#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <map>
#include <string>
#include <vector>

#include <memory>

#include "base/error.h"
#include "comm/watchdog/flight_recorder.h"

namespace runtime {

class Store;

constexpr const char* kLoopback = "127.0.0.1";

// Describes this process among the ranks of a job.
struct World {
  int rank = 0, size = 1;
  int local_rank = 0, node_size = 1;
  bool is_node_size_unknown = false;  // the launcher gave no node_size, so the ranks work it out
  int common_node_size = 0;           // the GCD of all nodes' sizes, known after the rendezvous
  int cores = 1;                      // this rank's share
  int restarts = 0;                   // how often any launcher has restarted the job
  bool has_own_launcher = false;
  std::vector<int> launcher_cores;  // the cores that our launcher divides among its ranks
  std::chrono::steady_clock::time_point launched = std::chrono::steady_clock::now();

  std::string master = kLoopback;  // the node of rank 0
  uint16_t port = 0;
  int listener = -1;                       // for rank 0, a socket that already listens on that port
  uint16_t agent_port = 0;                 // the port of torchrun's store on that node
  std::map<std::string, std::string> job;  // what a rank must share with rank 0 to join it

  // Ends the process at once, from any thread. `is_echo` means that the other ranks got the same
  // error.
  std::function<void(const Error& error, bool is_echo)> abort;
  Store* store = nullptr;  // set by run_with_watchdog
  std::shared_ptr<FlightRecorder> recorder = std::make_shared<FlightRecorder>();

  bool spans_nodes() const { return node_size < size; }
  std::string first_node() const { return spans_nodes() ? master : kLoopback; }
  // Returns the same value on all ranks, even if the nodes differ in size.
  int mesh_node_size() const { return common_node_size > 0 ? common_node_size : node_size; }
};

}  // namespace runtime
