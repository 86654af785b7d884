#include "checkpoint/bucket.h"

#include <spdlog/spdlog.h>

#include <algorithm>
#include <atomic>
#include <set>

#include "base/parallel.h"
#include "base/text.h"
#include "checkpoint/manifest.h"
#include "remote/files.h"

namespace runtime::bucket {
namespace {

namespace s3 = remote::s3;

constexpr int64_t kRequestsInFlight = 16;

// A checkpoint that a user is copying into the bucket has no such file, unless it came from one.
bool is_saved_here(const std::string& name) {
  return matches("rank-*-????????????????.safetensors", name);
}

std::map<std::string, remote::Entries> objects_by_folder(const fs::path& parent,
                                                         const std::string& prefix) {
  std::map<std::string, remote::Entries> folders;
  for (auto& [key, object] : s3::list(plain_url(parent), s3::Depth::kAll, prefix)) {
    if (const size_t slash = key.find('/'); slash != std::string::npos)
      folders[key.substr(0, slash)][key.substr(slash + 1)] = std::move(object);
  }
  return folders;
}

// Rank files go last, since they mark the rest as ours to delete.
void delete_objects(const fs::path& folder, const remote::Entries& objects) {
  for (const bool takes_rank_files : {false, true}) {
    std::vector<std::string> names;
    for (const auto& [name, object] : objects) {
      if (is_rank_file(name) == takes_rank_files) names.push_back(name);
    }
    in_parallel(std::ssize(names), kRequestsInFlight,
                [&](int64_t i) { s3::remove(folder / names[i]); });
  }
}

// A step that was saved twice has two files for some rank.
void delete_replaced(const fs::path& folder, remote::Entries objects) try {
  std::erase_if(objects, [](const auto& entry) { return !is_saved_here(entry.first); });
  std::set<std::string> ranks;
  for (const auto& [name, object] : objects) ranks.insert(name.substr(0, name.rfind('-')));
  if (ranks.size() == objects.size()) return;
  for (const auto& [name, hash] : read_manifest(folder).rank_files) objects.erase(name);
  delete_objects(folder, objects);
} catch (const Damaged& error) {
  spdlog::debug("{}", error.what());  // Loading the checkpoint reports the damage.
}

void abort_uploads(const fs::path& prefix) try {
  for (const s3::Multipart& upload : s3::unfinished_uploads(prefix)) {
    if (is_saved_here(fs::path(upload.url).filename())) s3::abort(upload);
  }
} catch (const Error& error) {
  static std::atomic<bool> has_warned = false;
  if (!has_warned.exchange(true))
    spdlog::warn("the parts of interrupted uploads are not deleted: {}", error.what());
}

}  // namespace

std::vector<std::string> finished_folders(const fs::path& parent, const std::string& prefix) {
  std::vector<std::string> names;
  for (const auto& [name, objects] : objects_by_folder(parent, prefix)) {
    if (objects.contains(kManifestFile)) names.push_back(name);
  }
  return names;
}

std::string new_rank_file_name(int rank) {
  return fmt::format("rank-{:05}-{}.safetensors", rank, unique_id());
}

void delete_checkpoint(const fs::path& folder) {
  s3::remove(folder / kManifestFile);
  delete_objects(folder, s3::list(folder, s3::Depth::kAll));
}

void move_checkpoint(const fs::path& folder, const fs::path& to) {
  remote::Entries objects = s3::list(folder, s3::Depth::kAll);
  objects.erase(kManifestFile);
  const std::vector<remote::Entries::value_type> files(objects.begin(), objects.end());
  in_parallel(std::ssize(files), kRequestsInFlight, [&](int64_t i) {
    const auto& [name, object] = files[i];
    s3::copy_object(folder / name, object->size, to / name);
  });
  s3::copy(folder / kManifestFile, to / kManifestFile);
  delete_checkpoint(folder);
}

void delete_unfinished(const fs::path& parent, const std::string& prefix) {
  for (const auto& [name, objects] : objects_by_folder(parent, prefix)) {
    if (objects.contains(kManifestFile)) {
      delete_replaced(parent / name, objects);
    } else if (std::ranges::any_of(objects, is_saved_here, &remote::Entries::value_type::first)) {
      delete_objects(parent / name, objects);
    }
  }
  abort_uploads(parent / prefix);
}

}  // namespace runtime::bucket
