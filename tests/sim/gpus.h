// The simulated GPUs of this node, of which a process uses one.
#pragma once

#include <string_view>

namespace at {
struct Generator;
}

namespace runtime::sim {

struct Gpus {
  int count = 8;
  int capability = 90;
};

// From RUNTIME_SIM_GPUS, such as "2" or "2:8.9".
const Gpus& gpus();

// Whether RUNTIME_SIM_BROKEN names this part, which then fails as docs/simulator.md says.
bool is_broken(std::string_view part);

// The one that cuda::use_device chose.
int own_gpu();
void expect_own_gpu(int index, std::string_view action);

// The GPU's random numbers, which leave the CPU's generator as it is.
const at::Generator& gpu_generator();

}  // namespace runtime::sim
