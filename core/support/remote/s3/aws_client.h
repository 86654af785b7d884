// Sets up the AWS SDK's client, and retries its requests. Only aws.cpp includes this.
#pragma once

#include <aws/core/Aws.h>
#include <aws/core/auth/AWSCredentialsProviderChain.h>
#include <aws/core/client/DefaultRetryStrategy.h>
#include <aws/core/config/EndpointResolver.h>
#include <aws/s3/S3Client.h>
#include <unistd.h>

#include <atomic>
#include <mutex>

#include "base/storage_error.h"
#include "remote/s3/requests.h"
#include "remote/settings.h"

namespace runtime::remote::s3 {

struct Location {
  explicit Location(const std::string& url) {
    const std::string rest = url.substr(std::string_view("s3://").size());
    bucket = rest.substr(0, rest.find('/'));
    key = rest.substr(std::min(bucket.size() + 1, rest.size()));
  }

  std::string bucket, key;
};

class Clients {
 public:
  // It is never destroyed, since other threads may use it while the process exits.
  static Clients& of_this_process() {
    static std::mutex mutex;
    static Clients* clients = nullptr;
    const std::scoped_lock lock(mutex);
    if (clients == nullptr) Aws::InitAPI(*new Aws::SDKOptions());
    // A forked rank must not use its parent's connections.
    if (clients == nullptr || clients->process_ != getpid()) clients = new Clients();
    return *clients;
  }

  const Aws::S3::S3Client& for_bucket(const std::string& bucket) {
    const std::scoped_lock lock(mutex_);
    Aws::S3::S3ClientConfiguration config = config_;
    config.region = regions_.try_emplace(bucket, config_.region).first->second;
    return by_region_.try_emplace(config.region, credentials_, nullptr, config).first->second;
  }

  // Returns whether the region differs from that of `used`.
  bool move_bucket(const std::string& bucket, const std::string& region,
                   const Aws::S3::S3Client& used) {
    {
      const std::scoped_lock lock(mutex_);
      regions_[bucket] = region;
    }
    return &for_bucket(bucket) != &used;
  }

  bool is_anonymous = false;
  std::atomic<bool> has_answered = false;

 private:
  // Asking the instance's metadata for a region takes seconds outside AWS, and a bucket tells its
  // own. Credentials may still come from there.
  Clients() : config_(Aws::Client::ClientConfigurationInitValues{.shouldDisableIMDS = true}) {
    config_.endpointOverride =
        Aws::Config::EndpointResolver::EndpointSource("s3", config_.profileName);
    if (config_.endpointOverride.find('@') != std::string::npos)
      refuse("AWS_ENDPOINT_URL holds credentials; move them to AWS_ACCESS_KEY_ID and its secret");
    config_.useVirtualAddressing = config_.endpointOverride.empty();
    config_.retryStrategy = std::make_shared<Aws::Client::DefaultRetryStrategy>(0);
    config_.connectTimeoutMs = 5'000;
    config_.requestTimeoutMs = 30'000;  // for a transfer that has stalled
    config_.maxConnections = 64;
    config_.allowSystemProxy = true;
    config_.disableExpectHeader = true;
    if (const char* bundle = std::getenv("AWS_CA_BUNDLE")) config_.caFile = bundle;
    // Many other servers lack the newer checksums, and checkpoints carry their own.
    config_.checksumConfig = {Aws::Client::RequestChecksumCalculation::WHEN_REQUIRED,
                              Aws::Client::ResponseChecksumValidation::WHEN_REQUIRED};
    credentials_ = std::make_shared<Aws::Auth::DefaultAWSCredentialsProviderChain>();
    // Otherwise each request would search for credentials again.
    is_anonymous = credentials_->GetAWSCredentials().IsEmpty();
    if (is_anonymous) credentials_ = std::make_shared<Aws::Auth::AnonymousAWSCredentialsProvider>();
  }

  pid_t process_ = getpid();
  Aws::S3::S3ClientConfiguration config_;
  std::shared_ptr<Aws::Auth::AWSCredentialsProvider> credentials_;
  std::mutex mutex_;
  std::map<std::string, std::string> regions_;  // by bucket
  std::map<std::string, Aws::S3::S3Client> by_region_;
};

constexpr int kNotFound = 404, kTimedOut = 408, kConflict = 409, kPreconditionFailed = 412,
              kBadRange = 416, kTooManyRequests = 429, kServerError = 500, kNotImplemented = 501;

inline int status_of(const Aws::S3::S3Error& error) {
  return static_cast<int>(error.GetResponseCode());
}

inline std::string describe(const std::string& url, const char* action,
                            const Aws::S3::S3Error& error) {
  if (status_of(error) < 300)
    return fmt::format("{}: cannot {} it: {:.300}", url, action, error.GetMessage());
  return fmt::format("{}: cannot {} it: HTTP status {}{}{}: {:.300}", url, action, status_of(error),
                     error.GetExceptionName().empty() ? "" : ", ", error.GetExceptionName(),
                     error.GetMessage());
}

[[noreturn]] inline void refuse_request(const std::string& url, const char* action,
                                        const Aws::S3::S3Error& error) {
  const char* advice = status_of(error) == kNotFound ? "check the name, and AWS_ENDPOINT_URL"
                       : Clients::of_this_process().is_anonymous
                           ? "no credentials were found; set AWS_ACCESS_KEY_ID and "
                             "AWS_SECRET_ACCESS_KEY, or AWS_PROFILE"
                           : "check the credentials and their permissions, and AWS_ENDPOINT_URL";
  refuse("{}; {}", describe(url, action, error), advice);
}

// Sends the request until it succeeds or fails for good. `send` gets the client.
template <typename Send>
auto with_backoff(const std::string& url, const char* action, const Send& send,
                  Retries retries = Retries::kAsConfigured) {
  Clients& clients = Clients::of_this_process();
  const std::string bucket = Location(url).bucket;
  bool has_moved = false;
  for (Backoff backoff;;) {
    const Aws::S3::S3Client& client = clients.for_bucket(bucket);
    auto outcome = send(client);
    if (outcome.IsSuccess() || status_of(outcome.GetError()) > 0) clients.has_answered = true;
    if (outcome.IsSuccess()) return outcome;
    const Aws::S3::S3Error& error = outcome.GetError();
    const auto& headers = error.GetResponseHeaders();
    if (const auto region = headers.find("x-amz-bucket-region");
        region != headers.end() && !std::exchange(has_moved, true) &&
        clients.move_bucket(bucket, region->second, client))
      continue;
    const int status = status_of(error);
    const bool may_pass = status < 300 || status == kTimedOut || status == kConflict ||
                          status == kTooManyRequests ||
                          (status >= kServerError && status != kNotImplemented) ||
                          error.GetErrorType() == Aws::S3::S3Errors::REQUEST_TIMEOUT;
    if (!may_pass) return outcome;
    const std::string problem = describe(url, action, error);
    if (retries == Retries::kNone || !backoff.pause(problem, clients.has_answered))
      throw TransientError(problem + "; check the network, the server and AWS_ENDPOINT_URL");
  }
}

// Does the same, for a request that has no failure to expect. Returns its result.
template <typename Send>
auto succeed(const std::string& url, const char* action, const Send& send) {
  auto outcome = with_backoff(url, action, send);
  if (!outcome.IsSuccess()) refuse_request(url, action, outcome.GetError());
  return outcome.GetResultWithOwnership();
}

}  // namespace runtime::remote::s3
