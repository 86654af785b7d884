// What `make` builds for.
#include "harness/workspace.h"

TEST_CASE_FIXTURE(Workspace,
                  "make takes the GPU beside a driver, and stops at one that is too old") {
  const auto make_demo = [&](const std::string& nvidia_smi, const std::string& arguments = "") {
    write("bin/nvidia-smi", "#!/bin/sh\n" + nvidia_smi);
    fs::permissions(*this / "bin/nvidia-smi", fs::perms::owner_all);
    const std::string command = "env -u DEVICE -u MAKEFLAGS PATH=\"$PWD/bin:$PATH\" make --dry-run";
    return Process(*this / "", command + " -C '" + source_dir() + "' demo " + arguments, "")
        .finish();
  };
  const std::string current = "echo '| Driver Version: 580.95.05  CUDA Version: 13.0 |'",
                    old = "echo '| Driver Version: 550.54.15  CUDA Version: 12.4 |'";
  CHECK(make_demo(current).out.find("run.device=cuda") != std::string::npos);
  CHECK(make_demo(current, "DEVICE=cpu").out.find("run.device=cpu") != std::string::npos);
  CHECK(make_demo(old, "DEVICE=cuda").out.find("run.device=cuda") != std::string::npos);

  const Outcome too_old = make_demo(old), broken = make_demo("echo version mismatch; exit 18");
  CHECK(too_old.status != 0);
  CHECK(too_old.mentions("CUDA 12.4, but the GPU build needs CUDA 13.0: install driver 580") == 1);
  CHECK(broken.status != 0);
  CHECK(broken.mentions("does not work: version mismatch") == 1);
}
