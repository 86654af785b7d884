#include <aws/core/utils/stream/PreallocatedStreamBuf.h>
#include <aws/s3/model/AbortMultipartUploadRequest.h>
#include <aws/s3/model/CompleteMultipartUploadRequest.h>
#include <aws/s3/model/CopyObjectRequest.h>
#include <aws/s3/model/CreateMultipartUploadRequest.h>
#include <aws/s3/model/DeleteObjectRequest.h>
#include <aws/s3/model/GetObjectRequest.h>
#include <aws/s3/model/HeadObjectRequest.h>
#include <aws/s3/model/ListMultipartUploadsRequest.h>
#include <aws/s3/model/ListObjectsV2Request.h>
#include <aws/s3/model/PutObjectRequest.h>
#include <aws/s3/model/UploadPartCopyRequest.h>
#include <aws/s3/model/UploadPartRequest.h>

#include "remote/s3/aws_client.h"

namespace runtime::remote::s3 {
namespace {

namespace model = Aws::S3::Model;
using Aws::S3::S3Client;

constexpr const char* kBinary = "application/octet-stream";

template <typename Request>
Request request_for(const std::string& url) {
  const Location location(url);
  Request request;
  request.WithBucket(location.bucket).WithKey(location.key);
  return request;
}

// Servers differ in whether a listing quotes its ETags.
std::string unquoted(std::string etag) {
  std::erase(etag, '"');
  return etag;
}

std::string range_of(int64_t offset, int64_t count) {
  return fmt::format("bytes={}-{}", offset, offset + count - 1);
}

std::string copy_source(const std::string& url) {
  const Location location(url);
  return location.bucket + "/" + location.key;
}

// A request's body, which copies nothing.
class Body : public Aws::IOStream {
 public:
  explicit Body(std::string_view bytes)
      : Aws::IOStream(nullptr),
        buffer_(reinterpret_cast<unsigned char*>(const_cast<char*>(bytes.data())), bytes.size()) {
    rdbuf(&buffer_);
  }

 private:
  Aws::Utils::Stream::PreallocatedStreamBuf buffer_;
};

// A server may have lost its unfinished uploads in a restart, and a new upload can then succeed.
template <typename Outcome>
void check_upload(const Multipart& upload, const Outcome& outcome) {
  if (outcome.IsSuccess()) return;
  if (status_of(outcome.GetError()) == kNotFound ||
      outcome.GetError().GetExceptionName() == "InvalidPart")
    throw TransientError(describe(upload.url, "write", outcome.GetError()));
  refuse_request(upload.url, "write", outcome.GetError());
}

}  // namespace

std::optional<Object> head(const std::string& url) {
  if (Location(url).key.empty()) return std::nullopt;
  const auto outcome = with_backoff(url, "read", [&](const S3Client& client) {
    return client.HeadObject(request_for<model::HeadObjectRequest>(url));
  });
  if (outcome.IsSuccess())
    return Object{outcome.GetResult().GetContentLength(), unquoted(outcome.GetResult().GetETag())};
  if (status_of(outcome.GetError()) == kNotFound) return std::nullopt;
  // The answer to a HEAD has no body, which would name the cause.
  const auto explained = with_backoff(url, "read", [&](const S3Client& client) {
    return client.GetObject(request_for<model::GetObjectRequest>(url).WithRange(range_of(0, 1)));
  });
  // A policy may allow the keys in a folder, and not the folder's own name.
  if (!explained.IsSuccess() && explained.GetError().GetExceptionName() == "AccessDenied") {
    const Location location(url);
    const auto below = with_backoff(url, "list", [&](const S3Client& client) {
      return client.ListObjectsV2(model::ListObjectsV2Request()
                                      .WithBucket(location.bucket)
                                      .WithPrefix(location.key + '/')
                                      .WithMaxKeys(1));
    });
    if (below.IsSuccess() && !below.GetResult().GetContents().empty()) return std::nullopt;
  }
  refuse_request(url, "read", explained.IsSuccess() ? outcome.GetError() : explained.GetError());
}

Entries list(const std::string& folder, Depth depth, const std::string& prefix) {
  const Location location(folder + '/');
  model::ListObjectsV2Request request;
  request.WithBucket(location.bucket).WithPrefix(location.key + prefix);
  if (depth != Depth::kAll) request.SetDelimiter("/");
  if (depth == Depth::kFirstEntry) request.SetMaxKeys(2);  // One may be the folder's own marker.
  Entries entries;
  const auto add = [&](const std::string& key, std::optional<Object> object) {
    std::string name = key.substr(std::min(location.key.size(), key.size()));
    if (!object && name.ends_with('/')) name.pop_back();
    if (!name.empty() && !name.ends_with('/')) entries[name] = std::move(object);
  };
  while (true) {
    const auto page = succeed(
        folder, "list", [&](const S3Client& client) { return client.ListObjectsV2(request); });
    for (const auto& item : page.GetContents())
      add(item.GetKey(), Object{item.GetSize(), unquoted(item.GetETag())});
    for (const auto& item : page.GetCommonPrefixes()) add(item.GetPrefix(), std::nullopt);
    if (!page.GetIsTruncated() || (depth == Depth::kFirstEntry && !entries.empty())) return entries;
    const std::string& next = page.GetNextContinuationToken();
    if (next.empty() || next == request.GetContinuationToken())
      fail("{}: the server cut its listing short, and gave no way to continue it", folder);
    request.SetContinuationToken(next);
  }
}

void read(const std::string& url, const Object& object, int64_t offset, std::span<char> out) {
  auto request = request_for<model::GetObjectRequest>(url);
  request.SetRange(range_of(offset, std::ssize(out)));
  if (!object.version.empty()) request.SetIfMatch('"' + object.version + '"');
  const auto outcome =
      with_backoff(url, "read", [&](const S3Client& client) { return client.GetObject(request); });
  if (!outcome.IsSuccess()) {
    const int status = status_of(outcome.GetError());
    if (status == kPreconditionFailed || status == kNotFound || status == kBadRange)
      fail_as_changed(url);
    // It is no bad input, which could be skipped as a damaged sample.
    fail("{}; check the credentials and their permissions",
         describe(url, "read", outcome.GetError()));
  }
  const model::GetObjectResult& result = outcome.GetResult();
  if (!object.version.empty() && unquoted(result.GetETag()) != object.version) fail_as_changed(url);
  if (result.GetContentLength() != std::ssize(out) ||
      !result.GetBody().read(out.data(), std::ssize(out))) {
    fail("{}: asked for {} bytes from {} on, but got {}; the server must support ranges", url,
         out.size(), offset, result.GetContentLength());
  }
}

std::optional<Contents> get(const std::string& url, size_t limit, Retries retries) {
  auto request = request_for<model::GetObjectRequest>(url);
  request.SetRange(range_of(0, static_cast<int64_t>(limit) + 1));
  const auto outcome = with_backoff(
      url, "read", [&](const S3Client& client) { return client.GetObject(request); }, retries);
  if (!outcome.IsSuccess()) {
    if (outcome.GetError().GetExceptionName() == "NoSuchKey") return std::nullopt;
    if (status_of(outcome.GetError()) == kBadRange)  // The object is empty.
      return Contents{"", head(url).value_or(Object()).version};
    refuse_request(url, "read", outcome.GetError());
  }
  const model::GetObjectResult& result = outcome.GetResult();
  if (std::cmp_greater(result.GetContentLength(), limit))
    refuse("{}: larger than the limit of {} bytes; is it the right file?", url, limit);
  return Contents{{std::istreambuf_iterator(result.GetBody()), {}}, unquoted(result.GetETag())};
}

bool put(const std::string& url, std::string_view bytes, const std::optional<std::string>& expected,
         Retries retries) {
  const auto send = [&](const S3Client& client) {
    auto request = request_for<model::PutObjectRequest>(url);
    request.SetContentType(kBinary);
    request.SetBody(std::make_shared<Body>(bytes));
    if (expected)
      expected->empty() ? request.SetIfNoneMatch("*") : request.SetIfMatch('"' + *expected + '"');
    return client.PutObject(request);
  };
  const auto outcome = with_backoff(url, "write", send, retries);
  if (outcome.IsSuccess()) return true;
  const Aws::S3::S3Error& error = outcome.GetError();
  if (expected && status_of(error) == kNotImplemented)
    return put(url, bytes, std::nullopt, retries);
  if (status_of(error) == kPreconditionFailed || error.GetExceptionName() == "NoSuchKey")
    return false;
  refuse_request(url, "write", error);
}

void remove(const std::string& url) {
  const auto outcome = with_backoff(url, "delete", [&](const S3Client& client) {
    return client.DeleteObject(request_for<model::DeleteObjectRequest>(url));
  });
  if (!outcome.IsSuccess() && status_of(outcome.GetError()) != kNotFound)
    refuse_request(url, "delete", outcome.GetError());
}

void copy(const std::string& from, const std::string& to) {
  succeed(from, "copy", [&](const S3Client& client) {
    return client.CopyObject(
        request_for<model::CopyObjectRequest>(to).WithCopySource(copy_source(from)));
  });
}

Multipart begin_multipart(const std::string& url) {
  const auto result = succeed(url, "write", [&](const S3Client& client) {
    return client.CreateMultipartUpload(
        request_for<model::CreateMultipartUploadRequest>(url).WithContentType(kBinary));
  });
  return {url, result.GetUploadId()};
}

std::string put_part(const Multipart& upload, int number, std::string_view bytes) {
  const auto outcome = with_backoff(upload.url, "write", [&](const S3Client& client) {
    auto request = request_for<model::UploadPartRequest>(upload.url);
    request.WithUploadId(upload.id).WithPartNumber(number).SetBody(std::make_shared<Body>(bytes));
    return client.UploadPart(request);
  });
  check_upload(upload, outcome);
  return outcome.GetResult().GetETag();
}

std::string copy_part(const Multipart& upload, int number, const std::string& from, int64_t offset,
                      int64_t count) {
  const auto result = succeed(from, "copy", [&](const S3Client& client) {
    return client.UploadPartCopy(request_for<model::UploadPartCopyRequest>(upload.url)
                                     .WithUploadId(upload.id)
                                     .WithPartNumber(number)
                                     .WithCopySource(copy_source(from))
                                     .WithCopySourceRange(range_of(offset, count)));
  });
  return result.GetCopyPartResult().GetETag();
}

void complete(const Multipart& upload, const std::vector<std::string>& etags, int64_t size) {
  model::CompletedMultipartUpload parts;
  for (int i = 0; i < std::ssize(etags); ++i)
    parts.AddParts(model::CompletedPart().WithPartNumber(i + 1).WithETag(etags[i]));
  const auto outcome = with_backoff(upload.url, "write", [&](const S3Client& client) {
    return client.CompleteMultipartUpload(
        request_for<model::CompleteMultipartUploadRequest>(upload.url)
            .WithUploadId(upload.id)
            .WithMultipartUpload(parts));
  });
  // An attempt whose answer was lost may have completed the upload.
  if (!outcome.IsSuccess() && head(upload.url).value_or(Object()).size == size) return;
  check_upload(upload, outcome);
}

void abort(const Multipart& upload) {
  const auto outcome = with_backoff(upload.url, "delete", [&](const S3Client& client) {
    return client.AbortMultipartUpload(
        request_for<model::AbortMultipartUploadRequest>(upload.url).WithUploadId(upload.id));
  });
  if (!outcome.IsSuccess() && status_of(outcome.GetError()) != kNotFound)
    refuse_request(upload.url, "delete", outcome.GetError());
}

std::vector<Multipart> unfinished_uploads(const std::string& prefix) {
  const Location location(prefix);
  const auto page = succeed(prefix, "list", [&](const S3Client& client) {
    return client.ListMultipartUploads(
        model::ListMultipartUploadsRequest().WithBucket(location.bucket).WithPrefix(location.key));
  });
  std::vector<Multipart> uploads;
  for (const auto& upload : page.GetUploads()) {
    if (upload.GetKey().starts_with(location.key))
      uploads.push_back(
          {fmt::format("s3://{}/{}", location.bucket, upload.GetKey()), upload.GetUploadId()});
  }
  return uploads;
}

}  // namespace runtime::remote::s3
