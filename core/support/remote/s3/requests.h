// The requests of S3's API that the host needs. Each retries what may pass, and then throws a
// TransientError. A refusal is bad input. Any thread may call them.
#pragma once

#include <span>
#include <string_view>
#include <vector>

#include "remote/object.h"

namespace runtime::remote::s3 {

enum class Retries : uint8_t { kAsConfigured, kNone };
enum class Depth : uint8_t { kOneLevel, kAll, kFirstEntry };

struct Contents {
  std::string bytes, version;
};

std::optional<Object> head(const std::string& url);
// Lists the keys in `folder` that start with `prefix`, relative to the folder.
Entries list(const std::string& folder, Depth depth, const std::string& prefix = "");
// Fails if the object is no longer that version.
void read(const std::string& url, const Object& object, int64_t offset, std::span<char> out);
// Returns nothing for a missing object, and refuses one of more than `limit` bytes.
std::optional<Contents> get(const std::string& url, size_t limit,
                            Retries retries = Retries::kAsConfigured);

// With `expected`, it returns false unless the object has that version, or for "" is missing.
bool put(const std::string& url, std::string_view bytes,
         const std::optional<std::string>& expected = std::nullopt,
         Retries retries = Retries::kAsConfigured);
void remove(const std::string& url);
// Copies an object of at most 5 GiB within the server.
void copy(const std::string& from, const std::string& to);

// A multipart upload, whose object appears only when it is completed. Parts count from 1.
struct Multipart {
  std::string url, id;
};
Multipart begin_multipart(const std::string& url);
// These return the part's ETag.
std::string put_part(const Multipart& upload, int number, std::string_view bytes);
std::string copy_part(const Multipart& upload, int number, const std::string& from, int64_t offset,
                      int64_t count);
void complete(const Multipart& upload, const std::vector<std::string>& etags, int64_t size);
void abort(const Multipart& upload);
// Returns up to 1,000 unfinished uploads whose URL starts with `prefix`.
std::vector<Multipart> unfinished_uploads(const std::string& prefix);

}  // namespace runtime::remote::s3
