#include "base/cores.h"

#include <sched.h>

#include <algorithm>
#include <cstring>
#include <fstream>

#include "base/error.h"

namespace runtime {
namespace {

namespace fs = std::filesystem;

// Linux lists cores as in "0-3,8". A missing file gives none.
Cores read_cores(const fs::path& path) {
  std::ifstream file(path);
  Cores cores;
  for (int first = 0; file >> first; file.ignore()) {
    int last = first;
    if (file.peek() == '-') file.ignore() >> last;
    for (int core = first; core <= last; ++core) cores.push_back(core);
  }
  return cores;
}

cpu_set_t set_of(const Cores& cores) {
  cpu_set_t set;
  CPU_ZERO(&set);
  for (const int core : cores) CPU_SET(core, &set);
  return set;
}

const Cores& first_allowed_cores() {
  static const Cores cores = allowed_cores();
  return cores;
}

}  // namespace

Cores allowed_cores() {
  cpu_set_t set;
  if (sched_getaffinity(0, sizeof(set), &set) != 0) {
    fail("cannot read the allowed cores: {}", std::strerror(errno));
  }
  Cores cores;
  for (int core = 0; core < CPU_SETSIZE; ++core) {
    if (CPU_ISSET(core, &set)) cores.push_back(core);
  }
  return cores;
}

void bind_to(const Cores& cores) {
  first_allowed_cores();
  const cpu_set_t set = set_of(cores);
  for (const fs::directory_entry& thread : fs::directory_iterator("/proc/self/task")) {
    const pid_t id = std::stoi(thread.path().filename());
    if (sched_setaffinity(id, sizeof(set), &set) != 0 && errno != ESRCH) {
      fail("cannot bind the rank to its cores: {}", std::strerror(errno));
    }
  }
}

int unbind_this_thread() {
  const cpu_set_t set = set_of(first_allowed_cores());
  sched_setaffinity(0, sizeof(set), &set);  // If it fails, the thread is only slower.
  return static_cast<int>(allowed_cores().size());
}

Cores share_of(const Cores& cores, int index, int count) {
  const auto share = std::ssize(cores) / count;
  return {cores.begin() + index * share, cores.begin() + (index + 1) * share};
}

Cores share_near_gpus(const Cores& allowed, const std::vector<std::string>& gpus, int index,
                      const fs::path& sysfs) {
  std::vector<Cores> near(gpus.size());
  for (size_t rank = 0; rank < gpus.size(); ++rank) {
    std::ranges::set_intersection(
        allowed, read_cores(sysfs / "bus/pci/devices" / gpus[rank] / "local_cpulist"),
        std::back_inserter(near[rank]));
  }
  const auto neighbours = [&](const Cores& cores) { return std::ranges::count(near, cores); };
  if (std::ranges::any_of(near, [&](const Cores& c) { return std::ssize(c) < neighbours(c); }))
    return {};

  std::vector<std::pair<Cores, int>> by_physical_core;
  for (const int core : near[index]) {
    const auto topology = sysfs / fmt::format("devices/system/cpu/cpu{}/topology", core);
    by_physical_core.emplace_back(read_cores(topology / "thread_siblings_list"), core);
  }
  std::ranges::sort(by_physical_core);
  Cores ordered(by_physical_core.size());
  std::ranges::transform(by_physical_core, ordered.begin(), &std::pair<Cores, int>::second);
  const auto place = std::count(near.begin(), near.begin() + index, near[index]);
  return share_of(ordered, static_cast<int>(place), static_cast<int>(neighbours(near[index])));
}

}  // namespace runtime
