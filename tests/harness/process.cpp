#include "harness/process.h"

#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <chrono>
#include <csignal>
#include <fstream>
#include <iterator>
#include <thread>

namespace {

using namespace std::chrono_literals;

bool happens_within(std::chrono::seconds limit, const std::function<bool()>& condition) {
  const auto deadline = std::chrono::steady_clock::now() + limit;
  for (; !condition(); std::this_thread::sleep_for(5ms)) {
    if (std::chrono::steady_clock::now() > deadline) return false;
  }
  return true;
}

// This process is a subreaper, so it inherits orphans and must reap them.
bool group_ends(pid_t group) {
  return happens_within(2s, [&] {
    while (waitpid(-group, nullptr, WNOHANG) > 0) {
    }
    return kill(-group, 0) != 0;
  });
}

}  // namespace

int Outcome::mentions(const std::string& text) const {
  const std::string all = out + err;
  int count = 0;
  for (size_t at = all.find(text); at != std::string::npos; at = all.find(text, at + 1)) ++count;
  return count;
}

std::string read_text(const fs::path& path) {
  std::ifstream file(path, std::ios::binary);
  REQUIRE_MESSAGE(file, path.string());
  std::ostringstream text;
  text << file.rdbuf();
  return text.str();
}

Process::Process(const fs::path& folder, const std::string& command, const std::string& suffix)
    : out_(folder / ("stdout" + suffix)), err_(folder / ("stderr" + suffix)), command_(command) {
  std::ofstream(err_).flush();
  const std::string script = "set -f; cd '" + folder.string() + "' && " + command + " >stdout" +
                             suffix + " 2>stderr" + suffix;
  prctl(PR_SET_CHILD_SUBREAPER, 1);
  id_ = fork();
  if (id_ == 0) {
    setpgid(0, 0);
    execl("/bin/bash", "bash", "-c", script.c_str(), nullptr);
    _exit(127);
  }
  setpgid(id_, id_);
}

Process::~Process() {
  if (id_ == 0) return;
  kill(-id_, SIGKILL);
  group_ends(id_);
}

std::vector<int> Process::children() const {
  const std::string id = std::to_string(id_);
  std::ifstream list("/proc/" + id + "/task/" + id + "/children");
  return {std::istream_iterator<int>(list), {}};
}

void Process::wait_for_output(const std::string& text, int times) const {
  const auto has_come = [&] { return Outcome{.err = read_text(err_)}.mentions(text) >= times; };
  const bool came = happens_within(60s, has_come);
  const std::string err = read_text(err_);  // it asserts, which doctest cannot within a message
  REQUIRE_MESSAGE(came, "no ", text, " in:\n", err);
}

Outcome Process::finish() {
  int status = 0;
  const bool ended = happens_within(120s, [&] { return waitpid(id_, &status, WNOHANG) != 0; });
  const std::string err = read_text(err_);
  REQUIRE_MESSAGE(ended, "past the deadline: ", command_, "\n", err);
  REQUIRE_MESSAGE(group_ends(id_), "processes were left behind by: ", command_);
  id_ = 0;
  return {WIFEXITED(status) ? WEXITSTATUS(status) : -WTERMSIG(status), read_text(out_),
          read_text(err_)};
}
