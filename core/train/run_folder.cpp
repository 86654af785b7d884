#include "train/run_folder.h"

#include <spdlog/spdlog.h>

#include <fstream>
#include <nlohmann/json.hpp>

#include "base/text.h"
#include "checkpoint/folders.h"
#include "comm/meeting.h"
#include "report/events.h"
#include "report/log.h"

namespace runtime {

RunFolder::RunFolder(const Experiment& experiment, const World& world)
    : path_(experiment.run_folder()),
      checkpoint_parent_(experiment.checkpoint_parent().value_or(default_parent(path_))) {
  const bool saves = experiment.checkpoint.get<bool>("enabled");
  const bool saves_apart = saves && experiment.checkpoint_parent();
  const std::string setting =
      saves_apart ? experiment.checkpoint.locate("dir") : experiment.run.locate("dir");
  if (world.rank == 0) {
    locks_.emplace_back(path_, experiment.run.locate("dir"));
    if (saves_apart && !is_same_folder(path_, checkpoint_parent_)) {
      locks_.emplace_back(checkpoint_parent_, setting);
    }
    for (const char* ending : {kPartial, kPruned}) {
      if (saves)
        std::ranges::for_each(find_checkpoints({checkpoint_parent_}, ending), delete_folder);
    }
  }
  // The others also wait here until the folder is ours.
  const std::string holder =
      world.meeting->from_first_rank("the lock", world.rank == 0 ? locks_.back().holder() : "");
  const fs::path& shared = saves_apart ? checkpoint_parent_ : path_;
  if (saves && world.rank != 0 && FolderLock::holder_of(shared) != holder) {
    refuse(
        "{}: {} on {} is not the folder that rank 0 sees; set checkpoint.dir to storage that all "
        "hosts share, under the same path",
        setting, shared.string(), host_name());
  }

  fs::create_directories(path_ / "logs");
  log_to_file(path_ / "logs" / fmt::format("rank-{}.log", world.rank));
  spdlog::debug("rank {} is process {} on {}", world.rank, getpid(), host_name());
  if (experiment.log.get<bool>("events")) open_event_log(event_log_path(path_, world.rank));
}

bool RunFolder::cut_metrics_after(int64_t step) const {
  std::ifstream file(metrics_file(), std::ios::binary);
  bool is_validated = false, lacks_newline = false;
  uintmax_t kept_bytes = 0, number = 0;
  std::optional<OutputFile> discarded;
  for (std::string text; std::getline(file, text);) {
    const auto line = nlohmann::json::parse(text, nullptr, /*allow_exceptions=*/false);
    const bool has_step = line.is_object() && line.contains("step") && line["step"].is_number();
    ++number;
    if (!has_step && text.find_first_not_of(" \t\r") != std::string::npos) {
      spdlog::warn("{}:{}: expected a JSON object with a step", metrics_file().string(), number);
    }
    // A kill can cut the last line short.
    if (!discarded && (has_step ? line["step"] > step : file.eof())) {
      discarded.emplace(path_ / "logs/discarded-metrics.jsonl", /*append=*/true);
      spdlog::info("{} moves to logs/discarded-metrics.jsonl from line {} on",
                   metrics_file().string(), number);
    }
    if (discarded) {
      discarded->write(text + '\n');
      continue;
    }
    is_validated = is_validated || (has_step && line["step"] == step && line.contains("val_loss"));
    lacks_newline = file.eof();
    kept_bytes += text.size() + 1;
  }
  if (discarded) {
    discarded->sync();
    fs::resize_file(metrics_file(), kept_bytes);
  }
  if (lacks_newline) OutputFile(metrics_file(), /*append=*/true).write("\n");
  return is_validated;
}

}  // namespace runtime
