#include "checkpoint/folders.h"

#include <spdlog/spdlog.h>

#include <algorithm>
#include <cstring>
#include <nlohmann/json.hpp>
#include <ranges>
#include <utility>

#include "base/escape.h"
#include "base/text.h"
#include "checkpoint/bucket.h"
#include "checkpoint/manifest.h"
#include "remote/files.h"

namespace runtime {
namespace {

using nlohmann::json;

constexpr const char* kPrefix = "step-";
constexpr const char* kDefaultParent = "checkpoints";
constexpr size_t kMaxListBytes = 1 << 20;

fs::path parent_list(const fs::path& run_folder) {
  return run_folder / "checkpoint-dirs.json";
}

std::vector<std::string> read_parent_list(const fs::path& run_folder) {
  const fs::path path = parent_list(run_folder);
  if (!fs::exists(path)) return {};
  try {
    return json::parse(read_file(path, kMaxListBytes)).get<std::vector<std::string>>();
  } catch (const json::exception& error) {
    refuse("{}: expected a JSON list of the folders that hold the run's checkpoints: {}",
           path.string(), error.what());
  }
}

// A damaged checkpoint counts as an ordinary one that cannot be resumed.
Manifest manifest_or_default(const fs::path& checkpoint) {
  try {
    return read_manifest(checkpoint);
  } catch (const Damaged&) {
    return {.weights_only = true};
  }
}

}  // namespace

fs::path step_folder(const fs::path& parent, int64_t step) {
  return parent / fmt::format("{}{}", kPrefix, step);
}

bool is_reserved_in_checkpoints(const std::string& name) {
  return name == kManifestFile || name == kValidationFile || is_rank_file(name);
}

std::vector<fs::path> find_checkpoints(const std::vector<fs::path>& parents,
                                       std::string_view suffix) {
  std::multimap<int64_t, fs::path> by_step;
  for (const fs::path& parent : parents) {
    for (const std::string& name :
         is_s3(parent) ? bucket::finished_folders(parent, kPrefix)
                       : remote::names_in(parent).value_or(std::vector<std::string>())) {
      if (!name.starts_with(kPrefix) || !name.ends_with(suffix)) continue;
      const size_t first = std::strlen(kPrefix);
      const auto step = parse_integer(name.substr(first, name.size() - first - suffix.size()));
      if (step) by_step.emplace(*step, parent / name);
    }
  }
  std::vector<fs::path> folders;
  for (const auto& [step, folder] : by_step) folders.push_back(folder);
  return folders;
}

fs::path default_parent(const fs::path& run_folder) {
  return run_folder / kDefaultParent;
}

std::vector<fs::path> listed_parents(const fs::path& run_folder) {
  std::vector<fs::path> parents;
  for (const std::string& name : read_parent_list(run_folder))
    parents.push_back((is_url(name) ? "" : run_folder) / from_utf8(name));
  return parents;
}

void list_parent(const fs::path& run_folder, const fs::path& parent) {
  std::vector<std::string> names = read_parent_list(run_folder);
  // The default is stored as a relative path, so that the run's folder can move.
  const std::string name =
      parent == default_parent(run_folder) ? kDefaultParent : to_utf8(parent.string());
  if (!names.empty() && names.back() == name) return;
  std::erase(names, name);
  names.push_back(name);
  write_file(parent_list(run_folder), json(names).dump(1) + '\n');
}

bool is_same_folder(const fs::path& a, const fs::path& b) {
  if (is_url(a) || is_url(b)) return plain_url(a) == plain_url(b);
  std::error_code absent;
  const auto resolved = [&](const fs::path& path) {
    return fs::weakly_canonical(fs::absolute(path, absent) / "", absent) / "";
  };
  // A run's folder is created only once its settings have been accepted.
  return a == b || fs::equivalent(a, b, absent) || (resolved(a) == resolved(b) && !absent);
}

std::vector<fs::path> all_parents(const fs::path& run_folder,
                                  const std::optional<fs::path>& current) {
  std::vector<fs::path> named = listed_parents(run_folder), parents{default_parent(run_folder)};
  if (current) named.push_back(*current);
  for (const fs::path& parent : named) {
    if (std::ranges::none_of(parents, std::bind_front(is_same_folder, parent)))
      parents.push_back(parent);
  }
  return parents;
}

std::vector<fs::path> checkpoints_of(const fs::path& run_folder,
                                     const std::optional<fs::path>& current) {
  return find_checkpoints(all_parents(run_folder, current));
}

fs::path rename_with_suffix(const fs::path& checkpoint, const char* suffix) {
  fs::path renamed = checkpoint.string() + suffix;
  for (int number = 2; remote::is_file(is_s3(renamed) ? renamed / kManifestFile : renamed);
       ++number) {
    renamed = fmt::format("{}{}-{}", checkpoint.string(), suffix, number);
  }
  is_s3(checkpoint) ? bucket::move_checkpoint(checkpoint, renamed) : publish(checkpoint, renamed);
  return renamed;
}

void delete_folder(const fs::path& folder) {
  std::error_code problem;
  fs::remove_all(folder, problem);
  if (problem) spdlog::warn("cannot delete {}: {}", folder.string(), problem.message());
}

void delete_unfinished(const fs::path& parent) {
  if (!is_s3(parent)) {
    for (const char* ending : {kPartial, kPruned})
      std::ranges::for_each(find_checkpoints({parent}, ending), delete_folder);
    return;
  }
  try {
    bucket::delete_unfinished(parent, kPrefix);
  } catch (const Error& error) {
    spdlog::warn("cannot delete unfinished checkpoints: {}", error.what());
  }
}

void prune(const fs::path& parent, const Retention& retention) {
  std::vector<fs::path> unwanted;
  const std::vector<fs::path> all = find_checkpoints({parent});
  int64_t ordinary = 0, timed = 0;
  bool has_resumable = false;
  for (const fs::path& checkpoint : all | std::views::reverse) {
    const Manifest manifest = manifest_or_default(checkpoint);
    const bool is_too_old =
        manifest.is_timed ? ++timed > retention.timed : ++ordinary > retention.newest;
    const bool is_needed = !manifest.weights_only && !std::exchange(has_resumable, true);
    if (is_too_old && !is_needed) unwanted.insert(unwanted.begin(), checkpoint);
  }
  const auto ranked =
      retention.best > 0 ? rank_checkpoints(all, retention.criterion) : std::vector<fs::path>();
  for (const fs::path& checkpoint : ranked | std::views::take(retention.best))
    std::erase(unwanted, checkpoint);
  // A kill must not leave a half-deleted checkpoint under a valid name.
  for (const fs::path& checkpoint : unwanted) {
    is_s3(checkpoint) ? bucket::delete_checkpoint(checkpoint)
                      : delete_folder(rename_with_suffix(checkpoint, kPruned));
  }
}

}  // namespace runtime
