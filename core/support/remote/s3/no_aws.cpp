#include "remote/s3/requests.h"

namespace runtime::remote::s3 {
namespace {

[[noreturn]] void unsupported(const std::string& url) {
  refuse("{}: this program was built without the AWS SDK; build it with RUNTIME_S3=ON", url);
}

}  // namespace

std::optional<Object> head(const std::string& url) {
  unsupported(url);
}

Entries list(const std::string& folder, Depth /*depth*/, const std::string& /*prefix*/) {
  unsupported(folder);
}

void read(const std::string& url, const Object& /*object*/, int64_t /*offset*/,
          std::span<char> /*out*/) {
  unsupported(url);
}

std::optional<Contents> get(const std::string& url, size_t /*limit*/, Retries /*retries*/) {
  unsupported(url);
}

bool put(const std::string& url, std::string_view /*bytes*/,
         const std::optional<std::string>& /*expected*/, Retries /*retries*/) {
  unsupported(url);
}

void remove(const std::string& url) {
  unsupported(url);
}

void copy(const std::string& from, const std::string& /*to*/) {
  unsupported(from);
}

Multipart begin_multipart(const std::string& url) {
  unsupported(url);
}

std::string put_part(const Multipart& upload, int /*number*/, std::string_view /*bytes*/) {
  unsupported(upload.url);
}

std::string copy_part(const Multipart& upload, int /*number*/, const std::string& /*from*/,
                      int64_t /*offset*/, int64_t /*count*/) {
  unsupported(upload.url);
}

void complete(const Multipart& upload, const std::vector<std::string>& /*etags*/,
              int64_t /*size*/) {
  unsupported(upload.url);
}

void abort(const Multipart& upload) {
  unsupported(upload.url);
}

std::vector<Multipart> unfinished_uploads(const std::string& prefix) {
  unsupported(prefix);
}

}  // namespace runtime::remote::s3
