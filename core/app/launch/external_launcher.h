// What another launcher's variables say about this process.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

namespace runtime {

struct LauncherTask {
  enum class Kind : uint8_t { kTorchrun, kMpi, kByHand, kSlurm };

  Kind kind = Kind::kByHand;
  const char* launcher = "";
  int rank = 0, size = 1;
  std::optional<int> local_rank, node_size;
  int largest_node = 1;  // the most tasks on any node, as far as is known
  std::string job;       // the same in all tasks, and in no other job; may be empty
};

// By the innermost launcher. Nothing in a job of one task, or in an interactive shell.
std::optional<LauncherTask> find_task();
// The node of rank 0, if Slurm's variables tell.
std::optional<std::string> first_slurm_node(const std::optional<LauncherTask>& task);

// Nothing if it is unset or empty.
std::optional<std::string> launch_variable(const char* name);
std::optional<int> launch_number(const char* name, int least, int most);

}  // namespace runtime
