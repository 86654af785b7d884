#include "draft.h"

#include <unistd.h>

#include <array>
#include <fstream>
#include <thread>

#include <runtime/kit/records/json.hpp>
#include <runtime/kit/records/parallel.hpp>

namespace rt::records {
namespace {

using nlohmann::json;

constexpr auto kMarkInterval = std::chrono::seconds(1);
constexpr auto kShowInterval = std::chrono::milliseconds(50);

}  // namespace

int use_all_cores() {
  const auto* host = host_extension<rt_progress_extension>(RT_PROGRESS_EXTENSION);
  return host != nullptr ? host->use_all_cores()
                         : static_cast<int>(std::thread::hardware_concurrency());
}

void report_progress(const std::string& activity, int64_t done, int64_t total) {
  if (const auto* host = host_extension<rt_progress_extension>(RT_PROGRESS_EXTENSION))
    host->report(activity.c_str(), done, total);
}

Store::Draft::Draft(const files::Path& index, uint64_t signature,
                    const std::vector<files::Path>& sources, std::string activity, int lock)
    : path(index),
      activity(std::move(activity)),
      lock(lock),
      records(path + ".partial", signature),
      offsets(path + ".offsets", signature),
      dependencies(path + ".followed", signature),
      marked_at(std::chrono::steady_clock::now()) {
  for (const files::Path& source : sources)
    source_starts.push_back(source_starts.back() +
                            std::max<int64_t>(FileState::size_of(source).size, 1));
  if (resume()) {
    rt::log(this->activity, ", after the ", count, " records of an interrupted run");
    return;
  }
  rt::log(this->activity);
  unlink((path + ".mark").c_str());
  for (BlockWriter* writer : {&records, &offsets, &dependencies}) writer->continue_from({});
  offsets.write(std::string(sizeof(int64_t), '\0'));
}

Store::Draft::~Draft() {
  unlink((path + ".mark").c_str());
}

// The mark's file has a hash of the rest in its first line.
bool Store::Draft::resume() {
  std::ifstream file(path + ".mark", std::ios::binary);
  uint64_t hash = 0;
  if (!(file >> hash).ignore()) return false;
  const std::string bytes{std::istreambuf_iterator(file), {}};
  if (files::Hash().add(bytes).value() != hash) return false;
  const json mark = json::from_msgpack(bytes);
  if (!records.continue_from(mark[0]) || !offsets.continue_from(mark[1]) ||
      !dependencies.continue_from(mark[2]))
    return false;
  count = mark[3];
  contents = files::Hash(mark[4]);
  resumed = mark[5];
  return true;
}

void Store::Draft::save_mark(const std::string& state) {
  const std::string bytes = to_msgpack(
      {records.sync(), offsets.sync(), dependencies.sync(), count, contents.value(), state});
  // A mark that a kill cuts short would lose the earlier one too.
  files::write(path + ".next-mark", rt::text(files::Hash().add(bytes).value(), '\n', bytes));
  check_cache(std::rename((path + ".next-mark").c_str(), (path + ".mark").c_str()) == 0, path);
  marked_at = std::chrono::steady_clock::now();
}

void Store::Draft::show(size_t source, double fraction) {
  const int64_t start = source_starts.at(source), total = source_starts.back();
  const auto size = static_cast<double>(source_starts.at(source + 1) - start);
  // Only the finished index is all of it.
  const std::array progress{std::min(total - 1, start + static_cast<int64_t>(size * fraction)),
                            total};
  check_cache(pwrite(lock, progress.data(), sizeof(progress), 0) >= 0, path);
  report_progress(activity, progress[0], total);
  shown_at = std::chrono::steady_clock::now();
}

void Store::Add::operator()(std::string_view record, std::string_view contents) const {
  draft_.records.write(record);
  const int64_t end = draft_.records.size();
  draft_.offsets.write({reinterpret_cast<const char*>(&end), sizeof(end)});
  draft_.contents.add(contents);
  ++draft_.count;
}

void Store::Add::depend_on(const files::Path& path, const FileState& state) const {
  const std::string item = dependency_item(path, state);
  if (draft_.dependency_hashes.insert(files::Hash().add(item).value()).second)
    draft_.dependencies.write(item);
}

void Store::Add::progress(size_t source, double fraction) const {
  if (std::chrono::steady_clock::now() >= draft_.shown_at + kShowInterval)
    draft_.show(source, fraction);
}

void Store::Add::mark(const std::function<json()>& state) const {
  if (std::chrono::steady_clock::now() >= draft_.marked_at + kMarkInterval)
    draft_.save_mark(to_msgpack(state()));
}

json Store::Add::resumed() const {
  return draft_.resumed.empty() ? json() : json::from_msgpack(draft_.resumed);
}

}  // namespace rt::records
