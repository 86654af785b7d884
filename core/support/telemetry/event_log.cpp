#include "telemetry/event_log.h"

#include <chrono>
#include <fstream>
#include <nlohmann/json.hpp>
#include <optional>

#include "base/deferred_failure.h"

namespace runtime {
namespace {

using nlohmann::ordered_json;

struct EventLog {
  OutputFile file;
  std::chrono::steady_clock::time_point opened = std::chrono::steady_clock::now();
  int64_t step = 0;
  int64_t own_bytes = 0;
};

std::optional<EventLog> event_log;

ordered_json to_json(const Value& value) {
  if (const auto* flag = value.get_if<bool>()) return *flag;
  if (const auto* integer = value.get_if<int64_t>()) return *integer;
  if (const auto* real = value.get_if<double>()) return *real;
  if (const auto* text = value.get_if<std::string>()) return *text;
  ordered_json items = ordered_json::array();
  for (const Value& item : value.get<Value::List>()) items.push_back(to_json(item));
  return items;
}

}  // namespace

fs::path event_log_path(const fs::path& run_folder, int rank) {
  return run_folder / "logs" / ("events-" + std::to_string(rank) + ".jsonl");
}

void open_event_log(const fs::path& path) {
  fs::create_directories(path.parent_path());
  event_log.emplace(OutputFile(path));
}

bool logs_events() {
  return event_log.has_value();
}

void set_event_step(int64_t step) {
  if (event_log) event_log->step = step;
}

void log_event(const char* event, std::initializer_list<std::pair<const char*, Value>> fields) {
  if (!event_log) return;
  const std::chrono::duration<double> elapsed =
      std::chrono::steady_clock::now() - event_log->opened;
  ordered_json line{{"seconds", elapsed.count()}, {"step", event_log->step}, {"event", event}};
  for (const auto& [name, value] : fields) line[name] = to_json(value);
  const std::string text = line.dump() + '\n';
  attempt_or_defer([&] {
    event_log->file.write(text);
    event_log->file.flush();  // the last lines matter most when a rank hangs
  });
  event_log->own_bytes += std::ssize(text);
}

int64_t bytes_written() {
  std::ifstream counters("/proc/self/io");
  int64_t bytes = 0;
  for (std::string name; counters >> name >> bytes;) {
    if (name == "wchar:") return bytes - (event_log ? event_log->own_bytes : 0);
  }
  return 0;
}

}  // namespace runtime
