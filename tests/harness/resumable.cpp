#include "harness/resumable.h"

namespace {

std::vector<json> without_timings(const fs::path& run) {
  std::vector<json> lines = read_json_lines(run / "metrics.jsonl");
  for (json& line : lines) {
    for (const char* key : {"step_seconds", "save_seconds", "data_seconds", "tokens_per_second",
                            "tflops", "peak_memory_bytes", "peak_tensor_bytes"}) {
      line.erase(key);
    }
  }
  return lines;
}

}  // namespace

Names Resumable::saved(const fs::path& parent) {
  Names names;
  std::error_code absent;
  for (const auto& entry : fs::directory_iterator(parent, absent)) {
    if (entry.is_directory()) names.insert(entry.path().filename());
  }
  return names;
}

int Resumable::newest_step() const {
  int newest = -1;
  for (const std::string& name : saved()) {
    if (name.find('.') == std::string::npos) newest = std::max(newest, std::stoi(name.substr(5)));
  }
  return newest;
}

void Resumable::check_equals_uninterrupted(const std::string& command) const {
  const auto [entry, is_new] = uninterrupted_.try_emplace(
      command, *this / ("uninterrupted-" + std::to_string(uninterrupted_.size())));
  const fs::path& uninterrupted = entry->second;
  if (is_new) succeeds(command + " run.dir=" + uninterrupted.string());
  CHECK(without_timings(run) == without_timings(uninterrupted));
  const int last = metrics(uninterrupted).back()["step"];
  for (const char* role : {"weight", "first_moment", "second_moment"}) {
    CHECK_MESSAGE((read_checkpoint(run, last, role) == read_checkpoint(uninterrupted, last, role)),
                  std::string(role));
  }
}
