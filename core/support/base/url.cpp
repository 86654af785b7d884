#include "base/url.h"

#include "base/error.h"

namespace runtime {
namespace {

// Returns "" unless the text starts with SCHEME://.
std::string scheme_of(const std::string& text) {
  const size_t end =
      text.find_first_not_of("abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789+");
  return end != std::string::npos && text.compare(end, 3, "://") == 0 ? text.substr(0, end) : "";
}

}  // namespace

std::string problem_with_url(const std::string& text) {
  const std::string scheme = scheme_of(text);
  if (scheme.empty()) return "";
  if (!is_url(text))
    return fmt::format("got a URL with {}://, expected a path, s3:// or hf://datasets/", scheme);
  const std::string rest = plain_url(text.substr(scheme.size() + 3));
  if (!is_s3(text)) {
    if (rest.starts_with("datasets/")) return "";
    return "expected hf://datasets/ORG/NAME/PATH. Name a model as ORG/NAME, without hf://";
  }
  const std::string bucket = rest.substr(0, rest.find('/'));
  if (bucket.empty() || bucket.find_first_of(":@?*[{ ") != std::string::npos) {
    return "expected s3://BUCKET/KEY, with only a bucket's name before the key. Credentials and "
           "the endpoint come from the AWS_* variables or from ~/.aws";
  }
  if (rest.find("X-Amz-") != std::string::npos || rest.find("Signature=") != std::string::npos)
    return "got a signed URL, expected s3://BUCKET/KEY. Credentials come from the AWS_* variables";
  for (const char* part : {"//", "/./", "/../"}) {
    if ((rest + '/').find(part) != std::string::npos)
      return fmt::format("got a URL with {} in its key; write the key in its plain form", part);
  }
  return "";
}

void check_is_local(const std::string& path, const std::string& what) {
  if (const std::string scheme = scheme_of(path); !scheme.empty())
    refuse("{}: got a URL with {}://, expected a local folder", what, scheme);
}

}  // namespace runtime
