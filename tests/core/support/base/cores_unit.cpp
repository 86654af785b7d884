#include "base/cores.h"

#include <numeric>

#include "base/file.h"
#include "base/scratch_folder.h"
#include "unit.h"

namespace runtime {

// Two sockets of four cores, numbered as Linux usually does: core i's hyperthread is i + 8.
TEST_CASE("ranks get whole cores on their GPU's socket") {
  const ScratchFolder sysfs;
  const auto describe = [&](const std::string& file, const std::string& cores) {
    fs::create_directories((sysfs.path() / file).parent_path());
    write_file(sysfs.path() / file, cores + "\n");
  };
  const std::vector<std::string> gpus{"a", "b", "c", "d"};
  for (const std::string& gpu : gpus)
    describe("bus/pci/devices/" + gpu + "/local_cpulist", gpu < "c" ? "0-3,8-11" : "4-7,12-15");
  Cores all(16);
  std::iota(all.begin(), all.end(), 0);
  for (const int core : all) {
    describe("devices/system/cpu/cpu" + std::to_string(core) + "/topology/thread_siblings_list",
             std::to_string(core % 8) + "," + std::to_string(core % 8 + 8));
  }

  const std::vector<Cores> expected{{0, 8, 1, 9}, {2, 10, 3, 11}, {4, 12, 5, 13}, {6, 14, 7, 15}};
  for (int rank = 0; rank < 4; ++rank)
    CHECK(share_near_gpus(all, gpus, rank, sysfs.path()) == expected[rank]);
  CHECK(share_near_gpus({0, 1, 4, 5}, gpus, 3, sysfs.path()) == Cores{5});
  // The other ranks would have no core on their socket, so all keep their plain share.
  CHECK(share_near_gpus({0, 1, 2, 3}, gpus, 0, sysfs.path()).empty());
  CHECK(share_near_gpus(all, {"unknown"}, 0, sysfs.path()).empty());
}

}  // namespace runtime
