#include "check/check.h"

#include <spdlog/spdlog.h>
#include <unistd.h>

#include <csignal>

#include "base/paths.h"
#include "base/scratch_folder.h"
#include "base/text.h"
#include "check/trial.h"
#include "comm/watchdog/watchdog.h"
#include "plugin/boundary.h"

namespace runtime {
namespace {

constexpr unsigned kSecondsPerTest = 600;

using Test = std::function<std::string(const World&)>;

void run_isolated(const std::function<void(const World&)>& work) {
  launch_isolated(1, [&](const World& world) {
    spdlog::set_level(spdlog::level::err);
    static const World& own = world;
    static const Error too_long(RT_FAILED,
                                fmt::format("it had not ended after {} s", kSecondsPerTest));
    std::signal(SIGALRM, [](int /*signal*/) { own.abort(too_long, /*is_echo=*/false); });
    alarm(kSecondsPerTest);
    work(world);
  });
}

class Results {
 public:
  bool passes(const char* name, const Test& test) {
    try {
      run_isolated([&](const World& world) { fmt::print("ok    {:<15}{}\n", name, test(world)); });
      return true;
    } catch (const Error& error) {
      if (error.is_clean_stop()) throw;
      fmt::print("FAIL  {:<15}{}\n", name, error.what());
      std::fflush(stdout);
      failed_.push_back(name);
      return false;
    }
  }

  bool all_passed() const { return failed_.empty(); }

  void conclude(const std::string& path) const {
    if (!all_passed()) fail("{} does not conform: {}", path, fmt::join(failed_, ", "));
    fmt::print("{} conforms.\n", path);
  }

 private:
  std::vector<const char*> failed_;
};

Test on_one_rank(const Subject& subject, std::string (*check)(const Subject&, const World&)) {
  return [&subject, check](const World& world) {
    std::string covered;
    run_with_watchdog(world, {kSecondsPerTest, kSecondsPerTest},
                      [&](const World& joined) { covered = check(subject, joined); });
    return covered;
  };
}

Subject subject_of(const Plugin& plugin, Invocation given, const fs::path& scratch) {
  const std::string kind = to_string(plugin.kind());
  const bool is_strategy = plugin.kind() == PluginKind::kStrategy;
  const std::string section = has_subsections(kind) ? kind + "." + plugin.name() : kind;
  const bool runs_experts = is_strategy && widen(plugin.descriptor().strategy).experts != nullptr;
  if (given.file.empty())
    given.file = templates_folder() / "check" / ((runs_experts ? "experts" : kind) + ".toml");
  // Splitting experts takes no ranks, so another strategy must.
  const std::string beside = runs_experts ? split(expert_layout(), ',').front() + "," : "";
  given.strategies = is_strategy ? beside + plugin.name() : "none";
  return {
      plugin,
      with(for_comparing(given, scratch),
           {section + ".plugin=" + to_toml({plugin.path().string()}), "run.deterministic=true",
            "train.recompute=none", "train.max_skipped_steps=0", "optimizer.in_backward=false"}),
      section};
}

// A missing or invalid setting is not the plugin's fault. The tests report all other failures.
void refuse_unfit_settings(const Subject& subject) {
  try {
    run_isolated(on_one_rank(subject, [](const Subject& own, const World& world) {
      Trial(own.config, world).read(0);
      return std::string();
    }));
  } catch (const Error& error) {
    if (error.exit_status() != RT_BAD_INPUT) return;
    refuse(
        "{}\nThe other tests need a small run of the plugin. Unless that fault is the plugin's, "
        "add settings as KEY=VALUE, or name a config with --config",
        error.what());
  }
}

void check_running(const Subject& subject, const fs::path& scratch, Results& results) {
  refuse_unfit_settings(subject);
  if (subject.plugin.kind() == PluginKind::kLogger) {
    results.passes("logging",
                   [&](const World& /*world*/) { return check_logging(subject, scratch); });
    return;
  }
  if (!results.passes("one step", on_one_rank(subject, check_step))) return;
  results.passes("ranges", on_one_rank(subject, check_ranges));
  results.passes("handles", on_one_rank(subject, check_handles));
  results.passes("errors", on_one_rank(subject, check_errors));
  results.passes("repeatability", on_one_rank(subject, check_repeatability));
  if (subject.plugin.kind() == PluginKind::kDataset) {
    results.passes("reading", on_one_rank(subject, check_reading));
    if (subject.plugin.extension(RT_STREAMING_EXTENSION) != nullptr)
      results.passes("streaming", on_one_rank(subject, check_streaming));
    return;
  }
  results.passes("empty batches", on_one_rank(subject, check_empty_batches));
  results.passes("samples apart", on_one_rank(subject, check_samples_apart));
  const auto passes_on_two_ranks = [&](const char* name, std::string (*check)(const Subject&)) {
    results.passes(name, [&](const World& /*world*/) { return check(subject); });
  };
  if (subject.plugin.kind() == PluginKind::kModel) {
    results.passes("kernels", on_one_rank(subject, check_kernels));
    // After an earlier failure, this test would only repeat it.
    if (results.all_passed()) passes_on_two_ranks("layouts", check_layouts);
    return;
  }
  passes_on_two_ranks("two ranks", check_two_ranks);
  passes_on_two_ranks("one sample", check_one_sample);
  if (results.all_passed()) passes_on_two_ranks("bf16", check_bfloat16);
}

}  // namespace

void check_plugin(const std::string& path, Invocation given) {
  const PluginSearch search(host_table());
  const std::optional<fs::path> file = search.locate(path);
  if (!file) refuse("there is no plugin \"{}\"; expected the path of a .so", path);
  Results results;
  // Load the plugin into this process only after it has loaded safely in a child.
  if (results.passes("versions", [&](const World& /*world*/) { return check_descriptor(*file); })) {
    const Plugin& plugin = search.load(*file);
    const ScratchFolder scratch;
    if (results.passes("options", [&](const World& /*world*/) { return check_options(plugin); }))
      check_running(subject_of(plugin, std::move(given), scratch.path()), scratch.path(), results);
  }
  results.conclude(path);
}

}  // namespace runtime
