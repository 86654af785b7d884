#include "remote/objects.h"

#include <mutex>
#include <unordered_map>

#include "base/parallel.h"
#include "base/url.h"
#include "remote/block_cache.h"
#include "remote/hub/datasets.h"
#include "remote/s3/requests.h"

namespace runtime::remote {
namespace {

constexpr int64_t kRangeBytes = 8 << 20, kRangesInFlight = 8;

// Remembers the first answer for each URL. Records may name millions of images, so it forgets all
// once it is full.
template <typename Answer>
class Answers {
 public:
  std::optional<Answer> find(const std::string& url) {
    const std::scoped_lock lock(mutex_);
    const auto found = answers_.find(url);
    return found != answers_.end() ? std::optional(found->second) : std::nullopt;
  }

  Answer keep(const std::string& url, const Answer& answer) {
    const std::scoped_lock lock(mutex_);
    if (answers_.size() == kMaxAnswers) answers_.clear();
    return answers_.try_emplace(url, answer).first->second;
  }

 private:
  static constexpr size_t kMaxAnswers = 1 << 20;

  std::mutex mutex_;
  std::unordered_map<std::string, Answer> answers_;
};

Answers<Status> statuses;
Answers<std::shared_ptr<const Entries>> listings;

std::string checked_url(const fs::path& url) {
  if (const std::string problem = problem_with_url(url); !problem.empty()) refuse("{}", problem);
  return plain_url(url);
}

Status status_in(const Entries& entries, const std::string& name) {
  const auto found = entries.find(name);
  return found != entries.end() ? Status{found->second, !found->second} : Status();
}

Status ask_s3(const std::string& url) {
  // Some servers describe a folder as an empty object.
  std::optional<Object> object = s3::head(url);
  if (object && object->size > 0) return {std::move(object)};
  if (!s3::list(url, s3::Depth::kFirstEntry).empty()) return {std::nullopt, true};
  return {std::move(object)};
}

Fetch fetcher(const std::string& url, const Object& object, int64_t offset, int64_t count) {
  if (offset < 0 || count > object.size - offset)
    fail("{}: asked for {} bytes from {} on, but it has {}", url, count, offset, object.size);
  return [=](int64_t first, std::span<char> out) {
    is_s3(url) ? s3::read(url, object, first, out) : hub::read_dataset(url, first, out);
  };
}

}  // namespace

Status status_of(const fs::path& url) {
  const std::string plain = checked_url(url);
  if (const auto known = statuses.find(plain)) return *known;
  const std::string parent = plain.substr(0, plain.rfind('/')), name = fs::path(plain).filename();
  if (!is_s3(plain)) {
    if (hub::is_dataset_root(plain)) return {std::nullopt, !entries_in(plain)->empty()};
    return status_in(*entries_in(parent), name);
  }
  if (const auto listed = listings.find(parent)) return status_in(**listed, name);
  return statuses.keep(plain, ask_s3(plain));
}

std::shared_ptr<const Entries> entries_in(const fs::path& url) {
  const std::string plain = checked_url(url);
  if (auto known = listings.find(plain)) return *known;
  return listings.keep(plain, std::make_shared<const Entries>(
                                  is_s3(plain) ? s3::list(plain, s3::Depth::kOneLevel)
                                               : hub::list_dataset(plain).value_or(Entries())));
}

Object object_at(const fs::path& url) {
  const auto [object, is_folder] = status_of(url);
  if (!object)
    refuse("{}: cannot read it: {}", url.string(),
           is_folder ? "it is a folder" : "there is no such object");
  return *object;
}

void read_cached(const fs::path& url, int64_t offset, std::span<char> out) {
  const Object object = object_at(url);
  read_through_cache(url, object, fetcher(url, object, offset, std::ssize(out)), offset, out);
}

void read_directly(const fs::path& url, int64_t offset, std::span<char> out) {
  const int64_t count = std::ssize(out);
  const Fetch fetch = fetcher(url, object_at(url), offset, count);
  in_parallel((count + kRangeBytes - 1) / kRangeBytes, kRangesInFlight, [&](int64_t range) {
    const int64_t first = range * kRangeBytes;
    fetch(offset + first, out.subspan(first, std::min(kRangeBytes, count - first)));
  });
}

}  // namespace runtime::remote
