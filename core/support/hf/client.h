// Queries the Hub about one repository and downloads its files, with retries.
#pragma once

#include "base/error.h"
#include "hf/listing.h"
#include "hf/network.h"

namespace runtime::hub {

// Reports that offline mode is on, or that the Hub is unreachable or has rejected the request.
class Unavailable : public Error {
 public:
  using Error::Error;
};

class Client {
 public:
  explicit Client(std::string repository) : repository_(std::move(repository)) {}

  // Throws Unavailable in offline mode, and in a build that cannot download.
  static void check_allowed();
  // Returns whether the Hub has answered any request.
  bool was_reached() const { return was_reached_; }

  std::string commit_of(const std::string& revision, bool retries);
  Listing listing(const std::string& commit);
  // Completes `partial`, and checks its hash. `advance` receives the number of bytes downloaded so
  // far.
  void download(const std::string& commit, const std::string& path, const ListedFile& file,
                const fs::path& partial, const std::function<void(int64_t)>& advance);

 private:
  // Returns the response's body and its Link header.
  std::pair<std::string, std::string> query(const std::string& address, bool retries);
  // Retries the request. Each attempt starts at the byte `resume_at()`, and any progress resets the
  // retry count.
  Response request_with_retries(Request request, bool retries,
                                const std::function<int64_t()>& resume_at);

  std::string repository_;
  bool was_reached_ = false;
};

}  // namespace runtime::hub
