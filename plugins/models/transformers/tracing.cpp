#include "tracing.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <cstring>

#include "language/tokenizer.h"

namespace transformers {
namespace {

namespace fs = std::filesystem;

constexpr const char* kGraphFile = "graph.json";
constexpr size_t kShownLogBytes = 2000;

std::string variable(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr ? value : "";
}

// A scratch folder in which the tracer runs.
class Tracer {
 public:
  Tracer() {
    std::string name = fs::temp_directory_path() / "runtime-trace-XXXXXX";
    if (mkdtemp(name.data()) == nullptr) rt::fail(name, ": ", std::strerror(errno));
    folder = name;
    Dl_info plugin{};
    dladdr(reinterpret_cast<void*>(&obtain_graph), &plugin);
    program = (fs::canonical(plugin.dli_fname).parent_path() / "../tracer").lexically_normal();
    if (python.empty()) python = "python3";
  }
  Tracer(const Tracer&) = delete;
  Tracer& operator=(const Tracer&) = delete;
  ~Tracer() {
    std::error_code ignored;
    fs::remove_all(folder, ignored);
  }

  // Returns whether it succeeded. `output` then has the end of what it printed.
  bool run(bool traces) {
    std::vector<std::string> arguments{python, program};
    if (traces) arguments.insert(arguments.end(), {folder, rt::text(getpid())});
    // It needs no GPU and no network, and leaves no copy of a repository's code behind.
    std::vector<std::string> environment{"CUDA_VISIBLE_DEVICES=", "HF_HUB_OFFLINE=1",
                                         "HF_MODULES_CACHE=" + (folder / "modules").string()};
    const size_t own = environment.size();
    for (char** entry = environ; *entry != nullptr; ++entry) {
      const std::string_view name(*entry, std::strcspn(*entry, "=") + 1);
      const auto replaces = [&](const std::string& ours) { return ours.starts_with(name); };
      if (std::ranges::none_of(std::span(environment).first(own), replaces))
        environment.emplace_back(*entry);
    }
    const int status = spawn(pointers_to(arguments), pointers_to(environment));
    if (status < 0) return false;
    output = rt::files::read(folder / "log", Graph::kMaxBytes);
    output.erase(0, output.size() - std::min(output.size(), kShownLogBytes));
    output = rt::tokenizers::trim(rt::tokenizers::to_valid_utf8(output));
    if (WIFSIGNALED(status)) output += rt::text("\n", strsignal(WTERMSIG(status)));
    return status == 0;
  }

  fs::path folder, program;
  std::string python = variable("RUNTIME_PYTHON"), output;

 private:
  static std::vector<char*> pointers_to(std::vector<std::string>& strings) {
    std::vector<char*> pointers;
    pointers.reserve(strings.size() + 1);
    for (std::string& string : strings) pointers.push_back(string.data());
    pointers.push_back(nullptr);
    return pointers;
  }

  // Returns the status of waitpid, or -1 if Python did not start.
  int spawn(const std::vector<char*>& arguments, const std::vector<char*>& environment) {
    posix_spawn_file_actions_t files;
    posix_spawn_file_actions_init(&files);
    posix_spawn_file_actions_addopen(&files, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
    posix_spawn_file_actions_addopen(&files, STDOUT_FILENO, (folder / "log").c_str(),
                                     O_WRONLY | O_CREAT | O_TRUNC, S_IRUSR | S_IWUSR);
    posix_spawn_file_actions_adddup2(&files, STDOUT_FILENO, STDERR_FILENO);
    pid_t child = 0;
    const int error =
        posix_spawnp(&child, arguments[0], &files, nullptr, arguments.data(), environment.data());
    posix_spawn_file_actions_destroy(&files);
    if (error != 0) {
      output = rt::text("it cannot be started: ", std::strerror(error));
      return -1;
    }
    int status = 0;
    while (waitpid(child, &status, 0) < 0) {
      if (errno != EINTR) rt::fail("waiting for the tracer: ", std::strerror(errno));
    }
    return status;
  }
};

std::optional<fs::path> cache_file(const std::string& key, const Tracer& tracer) {
  const std::string caches = variable("XDG_CACHE_HOME"), home = variable("HOME");
  if (caches.empty() && home.empty()) return std::nullopt;
  rt::files::Hash hash;
  hash.add(key);
  for (const fs::path& file :
       rt::files::in_folder(tracer.program / "runtime_tracer", {".py", ".txt"}))
    hash.add_bytes_of(file);
  return (caches.empty() ? fs::path(home) / ".cache" : fs::path(caches)) / "runtime" /
         rt::text("graph-", hexadecimal(hash), ".json");
}

// Returns the file's text, if it is the graph of this config. A damaged file is traced again.
std::optional<std::string> reusable(const fs::path& path, const Config& config,
                                    const std::string& made_with = "") try {
  if (!rt::files::is_file(path)) return std::nullopt;
  std::string text = rt::files::read(path, Graph::kMaxBytes);
  const Graph graph(text, path);
  const bool fits =
      graph.config == config.values && (made_with.empty() || graph.made_with == made_with);
  return fits ? std::optional(std::move(text)) : std::nullopt;
} catch (const rt::Error& error) {
  rt::warn(error.what());
  return std::nullopt;
}

// Another job may read the file at any time, and a cache that cannot be written is no failure.
void store(const fs::path& path, const std::string& text) try {
  const fs::path draft = path.string() + rt::text(".", getpid(), ".partial");
  fs::create_directories(path.parent_path());
  rt::files::write(draft, text);
  fs::rename(draft, path);
  rt::log("the graph is cached in ", path.string());
} catch (const std::exception& error) {
  rt::warn("the graph is not cached: ", error.what());
}

std::string trace(Tracer& tracer, const Config& config) {
  const auto tokenizer = language::tokenizer_folder(config.source);
  const Json request{{"trusts_code", config.trusts_code},
                     {"new_keys", config.new_keys},
                     {"made_with", tracer.output},
                     {"has_tokenizer", tokenizer.has_value()},
                     {"tokenizer_hash", config.tokenizer_hash}};
  rt::files::write(tracer.folder / "request.json", request.dump());
  rt::files::write(tracer.folder / "config.json", config.values.dump());
  if (tokenizer)
    fs::create_directory_symlink(fs::absolute(*tokenizer), tracer.folder / "tokenizer");
  for (const auto& [name, text] : config.code) rt::files::write(tracer.folder / name, text);
  rt::log("tracing the model with ", tracer.output, ", which takes a few minutes for a large one");
  if (tracer.run(/*traces=*/true))
    return rt::files::read(tracer.folder / kGraphFile, Graph::kMaxBytes);
  if (!exists(tracer.folder / "refusal.txt"))
    rt::fail("the tracer failed under ", tracer.python, ":\n", tracer.output);
  config.source.refuse(config.key, config.folder.string(), " cannot be trained: ",
                       rt::files::read(tracer.folder / "refusal.txt", Graph::kMaxBytes));
}

std::string find_or_trace(const Config& config, const std::string& key) {
  if (const auto named = config.source.find<std::string>("graph")) {
    std::string text = rt::files::read(*named, Graph::kMaxBytes);
    if (Graph(text, *named).config != config.values)
      config.source.refuse("graph", *named, " is the graph of another config than ",
                           (config.folder / "config.json").string(),
                           "; remove this key to trace the model");
    return text;
  }
  if (exists(config.folder / "manifest.json") && !config.source.has("tokenizer")) {
    if (auto saved = reusable(config.folder / kGraphFile, config)) return *saved;
  }
  Tracer tracer;
  const bool has_python = tracer.run(/*traces=*/false);
  const std::optional<fs::path> cached = cache_file(key, tracer);
  // A graph from another release of transformers serves only if there is none at hand.
  if (auto text =
          cached ? reusable(*cached, config, has_python ? tracer.output : "") : std::nullopt) {
    rt::log("the graph is cached in ", cached->string());
    return *text;
  }
  if (!has_python) {
    rt::refuse("the transformers plugin traces a new model once, with ", tracer.python, ", but ",
               tracer.output,
               ". Run `pip install torch \"transformers>=5\"`, or set RUNTIME_PYTHON to a Python "
               "that has both, or set model.graph to a graph that was traced elsewhere");
  }
  std::string text = trace(tracer, config);
  if (cached) store(*cached, text);
  return text;
}

}  // namespace

Graph obtain_graph(rt::Model& model, const Config& config) {
  rt::files::Hash hash;
  hash.add(config.values.dump()).add(config.tokenizer_hash);
  for (const auto& [name, text] : config.code) hash.add(name).add(text);
  const std::string key = hexadecimal(hash);
  return {model.derived_file(kGraphFile, key, [&] { return find_or_trace(config, key); }),
          kGraphFile};
}

}  // namespace transformers
