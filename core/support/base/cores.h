// Which CPU cores a rank runs on.
#pragma once

#include <filesystem>
#include <string>
#include <vector>

namespace runtime {

using Cores = std::vector<int>;

Cores allowed_cores();
// Applies to all threads of this process.
void bind_to(const Cores& cores);

// Part `index` of `count` equal ones. It is empty with more parts than cores, where the scheduler
// places the ranks better than a fixed choice would.
Cores share_of(const Cores& cores, int index, int count);

// The share of rank `index` in the allowed cores on its GPU's socket, with the hyperthreads of a
// core together. `gpus` has each rank's PCI address. Empty if the system does not say, or if some
// rank would get none.
Cores share_near_gpus(const Cores& allowed, const std::vector<std::string>& gpus, int index,
                      const std::filesystem::path& sysfs = "/sys");

}  // namespace runtime
