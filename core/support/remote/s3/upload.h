#pragma once

#include <deque>
#include <future>

#include "remote/s3/requests.h"

namespace runtime::remote::s3 {

// Writes an object of any size, with a few parts in memory. The object appears only in finish().
// The parts of an upload that never finishes stay on the server until they are aborted.
class Upload {
 public:
  // `size` is about what will be written, and rewrite_start() may replace `start_bytes` of it.
  Upload(std::string url, int64_t size, int64_t start_bytes);

  void write(std::string_view bytes);
  void rewrite_start(std::string_view bytes) { first_.replace(0, bytes.size(), bytes); }
  void finish();

 private:
  void send_current();
  void wait_for_all_but(size_t count);

  Multipart upload_;
  size_t part_bytes_;
  int64_t written_ = 0;
  std::string first_, current_;  // The first part is sent last.
  std::vector<std::string> etags_{""};
  std::deque<std::future<std::string>> sending_;
};

// Copies an object of any size within the server.
void copy_object(const std::string& from, int64_t size, const std::string& to);

}  // namespace runtime::remote::s3
