// Weights & Biases has an official client only in Python. So this plugin starts wandb_bridge.py,
// and sends it one line of JSON for each call. The bridge answers each with a line.
#include <dlfcn.h>
#include <spawn.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <cmath>
#include <csignal>
#include <cstring>

#include <nlohmann/json.hpp>

#include <runtime/logger.hpp>

namespace {

using nlohmann::json;
namespace fs = std::filesystem;

fs::path bridge_script() {
  Dl_info plugin{};
  dladdr(reinterpret_cast<void*>(&bridge_script), &plugin);
  return fs::canonical(plugin.dli_fname).parent_path().parent_path() / "wandb_bridge.py";
}

class Bridge {
 public:
  Bridge() {
    const char* named = std::getenv("RUNTIME_PYTHON");
    python_ = named != nullptr && *named != '\0' ? named : "python3";
    std::string script = bridge_script();
    std::array<int, 2> ends{};
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) != 0)
      rt::fail("cannot create a socket: ", std::strerror(errno));
    posix_spawn_file_actions_t files;
    posix_spawn_file_actions_init(&files);
    posix_spawn_file_actions_adddup2(&files, ends[1], STDIN_FILENO);
    // In a group of its own, it outlives Ctrl-C, and can still send what it has got.
    posix_spawnattr_t attributes;
    posix_spawnattr_init(&attributes);
    posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETPGROUP);
    const std::array<char*, 3> arguments{python_.data(), script.data(), nullptr};
    const int error =
        posix_spawnp(&process_, arguments[0], &files, &attributes, arguments.data(), environ);
    posix_spawnattr_destroy(&attributes);
    posix_spawn_file_actions_destroy(&files);
    close(ends[1]);
    socket_ = ends[0];
    if (error == 0) return;
    close(socket_);
    rt::fail(python_, " cannot be started: ", std::strerror(error),
             "; set RUNTIME_PYTHON to a Python that has wandb");
  }
  Bridge(const Bridge&) = delete;
  Bridge& operator=(const Bridge&) = delete;
  ~Bridge() {
    close(socket_);
    waitpid(process_, nullptr, 0);
  }

  // Returns the bridge's note, and throws its error.
  std::string call(const json& message) const {
    const std::string line = message.dump(-1, ' ', false, json::error_handler_t::replace) + '\n';
    for (std::string_view rest = line; !rest.empty();)
      rest.remove_prefix(
          moved([&] { return send(socket_, rest.data(), rest.size(), MSG_NOSIGNAL); }));
    std::string text;
    for (std::array<char, 4096> buffer{}; !text.ends_with('\n');)
      text.append(buffer.data(),
                  moved([&] { return recv(socket_, buffer.data(), buffer.size(), 0); }));
    const json answer = json::parse(text);
    if (answer.contains("error")) rt::fail(answer["error"].get<std::string>());
    return answer.value("note", "");
  }

 private:
  size_t moved(const auto& transfer) const {
    ssize_t count = 0;
    while ((count = transfer()) < 0 && errno == EINTR) continue;
    if (count <= 0)
      rt::fail(python_, " has ended; see logs/wandb.log in run.dir, and RUNTIME_PYTHON");
    return count;
  }

  std::string python_;
  pid_t process_ = 0;
  int socket_ = -1;
};

json config_of(const rt::Run& run) {
  json config = json::object();
  for (const auto& [key, text, number, kind] : run.settings) {
    config[key] = kind == RT_VALUE_BOOL    ? json(number != 0)
                  : kind == RT_VALUE_INT   ? json(std::stoll(text))
                  : kind == RT_VALUE_FLOAT ? json(number)
                                           : json(text);
  }
  return config;
}

class WeightsAndBiases {
 public:
  static constexpr const char* name = "wandb";
  static constexpr const char* summary =
      "Logs to Weights & Biases, through the wandb package of RUNTIME_PYTHON or python3";

  // There is no option for the API key, since config.toml and checkpoints record every option.
  static std::vector<rt::Option> options() {
    using rt::Option;
    return {
        Option::string("project", "The W&B project. Default: WANDB_PROJECT, or else runtime"),
        Option::string(
            "entity", "The team or user that owns the project. Default: WANDB_ENTITY, or your own"),
        Option::string("name", "The run's name. Default: WANDB_NAME, or else that of run.dir"),
        Option::string("group", "The group that the run is shown in"),
        Option::string("tags", "The run's tags").list(),
        Option::string("notes", "A description of the run"),
        Option::string(
            "mode",
            "offline only writes files, for `wandb sync`. Default: WANDB_MODE, or else online")
            .one_of("online|offline"),
    };
  }

  WeightsAndBiases(const rt::Options& options, const rt::Run& run) {
    json given = json::object();
    for (const char* key : {"project", "entity", "name", "group", "notes", "mode"}) {
      if (const auto value = options.find<std::string>(key)) given[key] = *value;
    }
    if (const auto tags = options.find<std::vector<std::string>>("tags")) given["tags"] = *tags;
    rt::log(bridge_.call({{"call", "start"},
                          {"folder", run.folder},
                          {"id", run.id},
                          {"task", run.task},
                          {"options", given},
                          {"config", config_of(run)}}));
  }

  void metrics(int64_t step, std::span<const rt_named_value> values) const {
    json named = json::object();
    // JSON has no NaN and no infinity, so Python gets those as text.
    for (const auto& [key, value] : values)
      named[key] = std::isfinite(value) ? json(value) : json(rt::text(value));
    bridge_.call({{"call", "metrics"}, {"step", step}, {"values", named}});
  }

  void images(int64_t step, const std::string& group, const std::vector<fs::path>& files) const {
    bridge_.call({{"call", "images"}, {"step", step}, {"group", group}, {"files", files}});
  }

  void texts(int64_t step, const std::string& group, const std::vector<fs::path>& files) const {
    bridge_.call({{"call", "texts"}, {"step", step}, {"group", group}, {"files", files}});
  }

  void finish(int exit_status) const {
    bridge_.call({{"call", "finish"}, {"exit_status", exit_status}});
  }

 private:
  Bridge bridge_;
};

}  // namespace

RT_LOGGER_PLUGIN(WeightsAndBiases)
