// Chooses which CPU cores a rank runs on.
#pragma once

#include <filesystem>
#include <string>
#include <vector>

namespace runtime {

using Cores = std::vector<int>;

Cores allowed_cores();
// Sets the CPU affinity of all threads of this process.
void bind_to(const Cores& cores);
// Gives the calling thread the cores that the process had before any bind_to. Returns their number.
int unbind_this_thread();

// Returns part `index` of `count` equal parts. With more parts than cores the result is empty,
// since the scheduler then places the ranks better than a fixed choice would.
Cores share_of(const Cores& cores, int index, int count);

// Returns rank `index`'s share of the allowed cores on its GPU's socket, keeping a core's
// hyperthreads together. `gpus` holds each rank's PCI address. The result is empty if the topology
// is unknown, or if some rank would get no core.
Cores share_near_gpus(const Cores& allowed, const std::vector<std::string>& gpus, int index,
                      const std::filesystem::path& sysfs = "/sys");

}  // namespace runtime
