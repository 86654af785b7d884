#include "hf/snapshot.h"

#include <spdlog/spdlog.h>

#include "base/text.h"
#include "hf/cache.h"
#include "remote/hub/client.h"
#include "remote/hub/environment.h"
#include "telemetry/progress.h"

namespace runtime::hub {
namespace {

std::string revision_of(const Name& name) {
  return name.revision.empty() ? "main" : name.revision;
}

class Snapshot {
 public:
  Snapshot(const Name& name, const std::string& commit, Weights weights)
      : name_(name),
        commit_(commit),
        weights_(weights),
        cache_(name.repository),
        client_(name.repository),
        listing_(cache_.listing(commit)) {}

  // With the listing and the files in the cache, this sends no request.
  void complete() {
    try {
      if (!listing_) cache_.save_listing(commit_, listing_.emplace(client_.listing(commit_)));
      wanted_ = select_files(*listing_, name_.path, weights_, [&](const std::string& path) {
        download(wanted_ = {path}, /*is_shown=*/false);
        return cache_.snapshot(commit_) / path;
      });
      download(wanted_, !hides_progress());
    } catch (const Unavailable& cause) {
      if (listing_ && client_.was_reached()) throw;
      use_cached_copy(cause);
    }
  }

 private:
  std::vector<std::string> missing_from_cache(std::vector<std::string> paths) const {
    std::erase_if(paths,
                  [&](const auto& path) { return cache_.has(commit_, path, listing_->at(path)); });
    return paths;
  }

  void download(const std::vector<std::string>& wanted, bool is_shown) {
    const std::vector<std::string> paths = missing_from_cache(wanted);
    if (paths.empty()) return;
    Client::check_allowed();
    int64_t total = 0, done = 0;
    for (const std::string& path : paths) total += listing_->at(path).size;
    std::optional<ByteProgress> progress;
    if (is_shown) {
      spdlog::info("downloading {} of {} into {}", format_bytes(total), name_.text(),
                   cache_.snapshot(commit_).string());
      progress.emplace("downloaded", total);
    }
    const auto advance = [&](int64_t bytes) {
      if (progress) progress->show(done + bytes);
    };
    for (const std::string& path : paths) {
      const ListedFile& file = listing_->at(path);
      cache_.add(commit_, path, file, [&](const fs::path& partial) {
        client_.download(commit_, path, file, partial, advance);
      });
      done += file.size;
    }
    advance(0);
  }

  // Other programs fill the cache with their own choice of files, and may leave no listing. If
  // there is a listing, a file is known to be missing. That is an error, since it could be a
  // tokenizer's settings or a chat template.
  void use_cached_copy(const Unavailable& cause) const {
    const fs::path folder = cache_.snapshot(commit_);
    try {
      const auto local = [&](const std::string& path) { return folder / path; };
      for (const std::string& path :
           select_files(cache_.present(commit_), name_.path, weights_, local)) {
        if (listing_ && listing_->contains(path) && !missing_from_cache({path}).empty())
          refuse("its {} has the wrong size", path);
      }
      // Few runs need a repository's code, and one that does says so itself.
      std::vector<std::string> missing = listing_ ? missing_from_cache(wanted_) : wanted_;
      std::erase_if(missing, [](const std::string& path) { return path.ends_with(".py"); });
      if (!missing.empty()) {
        refuse(
            "it lacks {}. Download those files, or give the folder as the path to run without them",
            fmt::join(missing, ", "));
      }
    } catch (const Error& error) {
      throw Error(cause.exit_status(), fmt::format("{}. The copy in {} will not do: {}",
                                                   cause.what(), folder.string(), error.what()));
    }
    if (!is_offline())
      spdlog::warn("using the cached {} without checking that it is complete: {}", folder.string(),
                   cause.what());
  }

  const Name& name_;
  const std::string& commit_;
  Weights weights_;
  Cache cache_;
  Client client_;
  std::optional<Listing> listing_;
  std::vector<std::string> wanted_;
};

}  // namespace

std::string current_commit(const Name& name) {
  if (is_commit(name.revision)) return name.revision;
  const std::optional<std::string> known = Cache(name.repository).commit_of(revision_of(name));
  try {
    return Client(name.repository).commit_of(revision_of(name), /*retries=*/!known);
  } catch (const Unavailable& cause) {
    if (!known) refuse("it is not in {}, and {}", cache_folder().string(), cause.what());
    if (!is_offline())
      spdlog::warn("{} is taken from the cache, since {}", name.text(), cause.what());
    return *known;
  }
}

bool was_at(const Name& name, const std::string& commit) {
  return Cache(name.repository).commit_of(revision_of(name)) == commit;
}

fs::path fetch(const Name& name, const std::string& commit, Weights weights) {
  Snapshot(name, commit, weights).complete();
  const Cache cache(name.repository);
  // The cached revision moves only after the weights have arrived. Until then, the old commit still
  // works offline.
  if (!is_commit(name.revision) &&
      (weights != Weights::kLeftOut || !cache.commit_of(revision_of(name))))
    cache.save_commit(revision_of(name), commit);
  return name.path.empty() ? cache.snapshot(commit) : cache.snapshot(commit) / name.path;
}

}  // namespace runtime::hub
