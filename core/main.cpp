// Training starts in app/cli/train.cpp, and its loop is in host/run/trainer.cpp.
#include <spdlog/spdlog.h>

#include <csignal>
#include <cstdio>
#include <cstdlib>

#include "base/error.h"
#include "cli/command_line.h"
#include "telemetry/log.h"

namespace {

// Exit handlers run newest first. So those of plugins and of CUDA run before this one, and only
// LibTorch's static destructors are skipped, which take longer than a short command does.
void exit_quickly(int status, void* /*unused*/) {
  std::fflush(nullptr);
  std::_Exit(status);
}

}  // namespace

int main(int argc, char** argv) {
  on_exit(exit_quickly, nullptr);
  try {
    runtime::log_to_console();
    std::signal(SIGXFSZ, SIG_IGN);  // a file past its limit is then an error that names it
    return runtime::run_command_line(argc, argv);
  } catch (...) {
    const runtime::Error error = runtime::current_error();
    spdlog::log(error.is_clean_stop() ? spdlog::level::info : spdlog::level::err, "{}",
                error.what());
    return error.exit_status();
  }
}
