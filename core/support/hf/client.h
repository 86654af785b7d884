// Questions to the Hub about one repository, and its downloads, with retries.
#pragma once

#include "base/error.h"
#include "hf/listing.h"
#include "hf/network.h"

namespace runtime::hub {

// The Hub may not be asked, cannot be reached, or has turned the request down.
class Unavailable : public Error {
 public:
  using Error::Error;
};

class Client {
 public:
  explicit Client(std::string repository) : repository_(std::move(repository)) {}

  // Throws Unavailable in offline mode, and in a build that cannot download.
  static void check_allowed();
  // Whether the Hub has answered any request.
  bool was_reached() const { return was_reached_; }

  std::string commit_of(const std::string& revision, bool retries);
  Listing listing(const std::string& commit);
  // Completes `partial`, and checks its hash. `advance` gets the bytes that it has so far.
  void download(const std::string& commit, const std::string& path, const ListedFile& file,
                const fs::path& partial, const std::function<void(int64_t)>& advance);

 private:
  // The body, and the response's links.
  std::pair<std::string, std::string> ask(const std::string& address, bool retries);
  // Until it succeeds. Each try starts from `resume_at`, and any gain there renews the tries.
  Response insist(Request request, bool retries, const std::function<int64_t()>& resume_at);

  std::string repository_;
  bool was_reached_ = false;
};

}  // namespace runtime::hub
