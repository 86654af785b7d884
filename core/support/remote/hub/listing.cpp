#include "remote/hub/listing.h"

#include <nlohmann/json.hpp>

#include "base/error.h"
#include "base/paths.h"
#include "config/hub_name.h"

namespace runtime::hub {
namespace {

using nlohmann::json;

constexpr int kStoredVersion = 1;
constexpr int64_t kMaxFileBytes = int64_t{1} << 42;

// Returns a negative value unless the size is a non-negative integer. The JSON library would cast
// any number.
int64_t size_of(const json& file) {
  return file.at("size").is_number_unsigned() ? file.at("size").get<int64_t>() : -1;
}

void add(const std::string& path, ListedFile file, Listing& listing) {
  if (!stays_inside(path)) refuse("it lists the file {:?}, which is not inside its folder", path);
  if (file.sha256.starts_with('*')) {
    refuse(
        "it is gated, so the hash of {} is hidden; accept its terms on its page, and set HF_TOKEN",
        path);
  }
  if (!is_commit(file.git_hash) || !(file.sha256.empty() || is_hex(file.sha256, 64)) ||
      file.size < 0 || file.size > kMaxFileBytes) {
    refuse("it lists {} without a valid hash and size; check HF_ENDPOINT", path);
  }
  listing[path] = std::move(file);
  if (listing.size() > kMaxListedFiles)
    refuse("it has more than the limit of {} files; download what is needed", kMaxListedFiles);
}

}  // namespace

void add_page(const std::string& page, Folder& listed) {
  try {
    const json entries = json::parse(page);
    for (const json& entry : entries.get_ref<const json::array_t&>()) {
      if (entry.at("type") == "directory" && stays_inside(entry.value("path", "")))
        listed.folders.insert(entry.at("path").get<std::string>());
      if (entry.at("type") != "file") continue;
      const bool is_large = entry.contains("lfs") && !entry["lfs"].is_null();
      add(entry.at("path").get<std::string>(),
          {size_of(entry), entry.at("oid").get<std::string>(),
           is_large ? entry["lfs"].at("oid").get<std::string>() : ""},
          listed.files);
    }
  } catch (const json::exception& error) {
    refuse("the response is not a list of files ({:.200}); check HF_ENDPOINT", error.what());
  }
}

Listing from_stored(const std::string& text) {
  Listing listing;
  try {
    const json stored = json::parse(text);
    if (stored.at("format_version") != kStoredVersion) refuse("its format is unknown");
    for (const auto& [path, file] : stored.at("files").get_ref<const json::object_t&>()) {
      add(path,
          {size_of(file), file.at("blob_id").get<std::string>(), file.value("lfs_sha256", "")},
          listing);
    }
  } catch (const json::exception& error) {
    refuse("{:.200}", error.what());
  }
  return listing;
}

std::string to_stored(const Listing& listing) {
  json files = json::object();
  for (const auto& [path, file] : listing) {
    files[path] = {{"size", file.size}, {"blob_id", file.git_hash}};
    if (!file.sha256.empty()) files[path]["lfs_sha256"] = file.sha256;
  }
  return json{{"format_version", kStoredVersion}, {"files", files}}.dump(1);
}

}  // namespace runtime::hub
