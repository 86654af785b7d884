// Queries the Hub about one repository and downloads its files, with retries.
#pragma once

#include <span>

#include "base/error.h"
#include "remote/hub/listing.h"
#include "remote/hub/network.h"

namespace runtime::hub {

// Reports that offline mode is on, or that the Hub is unreachable or has rejected the request.
class Unavailable : public Error {
 public:
  Unavailable(int exit_status, const std::string& message, int http_status = 0)
      : Error(exit_status, message), http_status(http_status) {}

  int http_status;
};

class Client {
 public:
  // A run depends on a dataset all the time, so those requests are retried as [remote] says.
  enum Kind : uint8_t { kModel, kDataset };

  explicit Client(std::string repository, Kind kind = kModel, bool was_reached = false)
      : repository_(std::move(repository)), kind_(kind), was_reached_(was_reached) {}

  // Throws Unavailable in offline mode, and in a build that cannot download.
  static void check_allowed();
  // Returns whether the Hub has answered any request.
  bool was_reached() const { return was_reached_; }

  std::string commit_of(const std::string& revision, bool retries);
  Listing listing(const std::string& commit);
  // Returns nothing if the commit has no such folder.
  std::optional<Folder> folder(const std::string& commit, const std::string& path);
  void read(const std::string& commit, const std::string& path, int64_t offset,
            std::span<char> out);
  // Completes `partial`, and checks its hash. `advance` receives the number of bytes downloaded so
  // far.
  void download(const std::string& commit, const std::string& path, const ListedFile& file,
                const fs::path& partial, const std::function<void(int64_t)>& advance);

 private:
  std::string api_address(const char* verb, const std::string& rest) const;
  std::string file_address(const std::string& commit, const std::string& path) const;
  Folder all_pages(std::string address);
  // Returns the response's body and its Link header.
  std::pair<std::string, std::string> query(const std::string& address, bool retries);
  // Retries the request. Each attempt starts at the byte `resume_at()`, and any progress resets the
  // retry count.
  Response request_with_retries(Request request, bool retries,
                                const std::function<int64_t()>& resume_at);

  std::string repository_;
  Kind kind_;
  bool was_reached_;
};

}  // namespace runtime::hub
