#include "hf/url_copy.h"

#include <spdlog/spdlog.h>
#include <sys/file.h>

#include <algorithm>

#include "base/checksum.h"
#include "base/paths.h"
#include "base/text.h"
#include "base/url.h"
#include "formats/weight_files.h"
#include "remote/objects.h"
#include "remote/settings.h"
#include "telemetry/progress.h"

namespace runtime::hub {
namespace {

constexpr int64_t kPieceBytes = 64 << 20;

// The cache has a blob for each version of an object, and a folder of links for each listing.
class UrlCopy {
 public:
  explicit UrlCopy(fs::path origin) : origin_(std::move(origin)) {
    add_files("");
    const bool is_pipeline = listing_.contains("model_index.json");
    const auto entries = remote::entries_in(origin_);
    for (const auto& [name, object] : *entries) {
      if (is_pipeline && !object) add_files(name + '/');
    }
    std::string versions = origin_;
    for (const auto& [path, file] : listing_) versions += path + '\0' + file.hash();
    folder_ = remote::cache_folder("models") / checksum(versions);
  }

  const Listing& listing() const { return listing_; }
  const fs::path& folder() const { return folder_; }

  fs::path fetch(const std::string& path) const {
    const fs::path link = folder_ / path, blob = folder_ / "../blobs" / listing_.at(path).hash();
    if (fs::exists(link)) return link;
    fs::create_directories(link.parent_path());
    fs::create_directories(blob.parent_path());
    const std::unique_ptr<FILE, int (*)(FILE*)> lock(
        std::fopen((blob.string() + ".lock").c_str(), "ae"), std::fclose);
    const bool is_locked = lock && flock(fileno(lock.get()), LOCK_EX) == 0;
    // Under the lock, the next attempt replaces what a killed one left.
    const fs::path partial =
        is_locked ? fs::path(blob.string() + ".partial") : temporary_path_in(blob.parent_path());
    if (!fs::exists(blob)) download(origin_ / path, partial, blob);
    std::error_code made_meanwhile;
    fs::create_symlink(fs::relative(blob, link.parent_path()), link, made_meanwhile);
    return link;
  }

 private:
  void add_files(const std::string& folder) {
    const auto entries = remote::entries_in(origin_ / folder);
    for (const auto& [name, object] : *entries) {
      if (!object || !stays_inside(folder + name)) continue;
      const std::string identity = fmt::format("{} {} {}", (origin_ / folder / name).string(),
                                               object->size, object->version);
      listing_[folder + name] = {object->size, checksum(identity)};
    }
  }

  static void download(const fs::path& url, const fs::path& partial, const fs::path& blob) {
    const int64_t size = remote::object_at(url).size;
    std::optional<ByteProgress> progress;
    if (size > kPieceBytes) {
      spdlog::info("downloading {} of {}", format_bytes(size), url.string());
      progress.emplace("downloaded", size);
    }
    OutputFile file(partial);
    std::string piece;
    for (int64_t done = 0; done < size; done += kPieceBytes) {
      piece.resize(std::min(kPieceBytes, size - done));
      remote::read_directly(url, done, piece);
      file.write(piece);
      if (progress) progress->show(done + std::ssize(piece));
    }
    file.sync();
    publish(partial, blob);
  }

  fs::path origin_, folder_;
  Listing listing_;
};

fs::path copy_of_checkpoint(const UrlCopy& copy, const std::string& url) {
  for (const auto& [path, file] : copy.listing()) {
    if (!is_rank_file(path)) copy.fetch(path);
  }
  const fs::path partial = temporary_path_in(copy.folder());
  write_file(partial, url);
  publish(partial, copy.folder() / kOriginFile);
  return copy.folder();
}

}  // namespace

fs::path copy_of_url(const std::string& url, Weights weights) {
  const std::string plain = plain_url(url);
  const auto [object, is_folder] = remote::status_of(plain);
  if (!object && !is_folder) refuse("{} does not exist", url);
  const UrlCopy copy(is_folder ? plain : plain.substr(0, plain.rfind('/')));
  if (is_folder && is_checkpoint(plain)) return copy_of_checkpoint(copy, plain);
  if (copy.listing().empty() || (is_folder && copy.listing().contains(".lock"))) {
    refuse("{} holds no model; name one of its folders, such as {}/{}", url, plain,
           remote::entries_in(plain)->rbegin()->first);
  }
  const std::string name = is_folder ? "" : fs::path(plain).filename();
  const auto fetch = [&](const std::string& path) { return copy.fetch(path); };
  try {
    std::ranges::for_each(select_files(copy.listing(), name, weights, fetch), fetch);
  } catch (const Error& error) {
    throw Error(error.exit_status(), fmt::format("{}: {}", url, error.what()));
  }
  return is_folder ? copy.folder() : copy.folder() / name;
}

}  // namespace runtime::hub
