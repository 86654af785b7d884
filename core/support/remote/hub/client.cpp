#include "remote/hub/client.h"

#include <fcntl.h>
#include <spdlog/spdlog.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <map>
#include <nlohmann/json.hpp>
#include <thread>

#include "base/text.h"
#include "config/hub_name.h"
#include "remote/hub/environment.h"
#include "remote/settings.h"

namespace runtime::hub {
namespace {

// A server that has never answered is more likely unreachable than busy.
constexpr int kTries = 8, kTriesForFirstAnswer = 4;
constexpr double kFirstPauseSeconds = 0.5, kMaxPauseSeconds = 3600;
constexpr int kMaxPages = 1000;
constexpr int kUnauthorised = 401, kForbidden = 403, kNotFound = 404, kTimedOut = 408,
              kTooManyRequests = 429;

bool is_retryable(const Response& response) {
  const int status = response.status;
  if (status >= 400) return status == kTimedOut || status == kTooManyRequests || status >= 500;
  return !response.problem.empty() && !response.is_permanent;
}

std::string describe(const Request& request, const Response& response) {
  if (response.status < 400 && !response.problem.empty())
    return fmt::format("{}: {}", request.address, response.problem);
  return fmt::format(
      "{} returned HTTP status {}{}", request.address, response.status,
      response.explanation.empty() ? "" : fmt::format(", {:?}", response.explanation));
}

[[noreturn]] void throw_unavailable(const Request& request, const Response& response) {
  const std::string cause = describe(request, response);
  if (is_retryable(response) || response.status < 400) {
    throw Unavailable(RT_FAILED,
                      cause + "; check the network, HF_ENDPOINT, HTTPS_PROXY and SSL_CERT_FILE");
  }
  // Without a token, the Hub does not tell a private repository from one that does not exist.
  const bool is_denied = response.status == kUnauthorised || response.status == kForbidden;
  const char* advice = !is_denied ? ""
                       : request.token.empty()
                           ? ", and set HF_TOKEN if it is private or gated"
                           : ", and that the token is valid and its user has accepted any terms";
  throw Unavailable(RT_BAD_INPUT, fmt::format("{}; check the name{}", cause, advice),
                    response.status);
}

// Returns the wait that the server asks for. RateLimit lists quotas such as "api";r=0;t=55, each
// with the requests that remain and the seconds, rounded, until it is reset.
double announced_seconds(const Response& response) {
  auto seconds = static_cast<double>(response.retry_after_seconds);
  if (response.status != kTooManyRequests) return seconds;
  for (const std::string& quota : split(response.rate_limit, ',')) {
    std::map<std::string, int64_t> values;
    for (const std::string& parameter : split(quota, ';')) {
      const std::vector<std::string> sides = split(parameter, '=');
      if (sides.size() == 2) values[sides[0]] = parse_integer(sides[1]).value_or(0);
    }
    if (values["r"] == 0 && values.contains("t"))
      seconds = std::max(seconds, static_cast<double>(values["t"]) + 1);
  }
  return seconds;
}

// Returns the address in a Link header such as <ADDRESS>; rel="next".
std::string next_page(const std::string& links) {
  const size_t close = links.find(">; rel=\"next\""), open = links.rfind('<', close);
  if (close == std::string::npos || open == std::string::npos) return "";
  return links.substr(open + 1, close - open - 1);
}

// Escapes the slashes too.
std::string as_one_word(const std::string& text) {
  std::string word = escaped(text);
  for (size_t at = 0; (at = word.find('/')) != std::string::npos;) word.replace(at, 1, "%2F");
  return word;
}

// Writes at explicit offsets and never appends, so two writers cannot corrupt the file even if
// locking fails.
class PartialFile {
 public:
  explicit PartialFile(fs::path path)
      : path_(std::move(path)),
        descriptor_(open(path_.c_str(), O_WRONLY | O_CREAT | O_CLOEXEC, 0666)) {
    check(descriptor_ >= 0);
  }
  PartialFile(const PartialFile&) = delete;
  PartialFile& operator=(const PartialFile&) = delete;
  ~PartialFile() { close(descriptor_); }

  int64_t size() const { return lseek(descriptor_, 0, SEEK_END); }
  void clear() const { check(ftruncate(descriptor_, 0) == 0); }
  void sync() const { check(fsync(descriptor_) == 0); }
  void write(int64_t offset, std::string_view bytes) const {
    while (!bytes.empty()) {
      const ssize_t count = pwrite(descriptor_, bytes.data(), bytes.size(), offset);
      check(count > 0);
      bytes.remove_prefix(count);
      offset += count;
    }
  }

 private:
  void check(bool succeeded) const {
    if (succeeded) return;
    fail("cannot write {}: {}; fix that, or set HF_HUB_CACHE to another folder", path_.string(),
         std::strerror(errno));
  }

  fs::path path_;
  int descriptor_;
};

}  // namespace

void Client::check_allowed() {
  if (is_offline())
    throw Unavailable(RT_BAD_INPUT,
                      "HF_HUB_OFFLINE or TRANSFORMERS_OFFLINE forbids a download; unset it");
  if (why_downloads_are_disabled() != nullptr)
    throw Unavailable(RT_BAD_INPUT, why_downloads_are_disabled());
}

Response Client::request_with_retries(Request request, bool retries,
                                      const std::function<int64_t()>& resume_at) {
  check_allowed();
  if (request.address.starts_with(endpoint() + '/')) request.token = token();
  remote::Backoff backoff;
  for (int failures = 0;;) {
    request.first_byte = resume_at();
    const Response response = get(request);
    was_reached_ = was_reached_ || response.status != 0;
    if (response.status / 100 == 2 && response.problem.empty()) return response;
    if (kind_ == kDataset) {
      if (resume_at() > request.first_byte) backoff = {};
      if (is_retryable(response) &&
          backoff.pause(describe(request, response), was_reached_, announced_seconds(response)))
        continue;
      throw_unavailable(request, response);
    }
    failures = resume_at() > request.first_byte ? 1 : failures + 1;
    if (!retries || !is_retryable(response) ||
        failures >= (was_reached_ ? kTries : kTriesForFirstAnswer))
      throw_unavailable(request, response);
    const double pause = std::clamp(announced_seconds(response),
                                    kFirstPauseSeconds * (1 << (failures - 1)), kMaxPauseSeconds);
    spdlog::warn("{}; trying again in {} s", describe(request, response), pause);
    std::this_thread::sleep_for(std::chrono::duration<double>(pause));
  }
}

std::pair<std::string, std::string> Client::query(const std::string& address, bool retries) {
  std::string body;
  const auto receive = [&](int64_t offset, std::string_view bytes) {
    body.resize(offset);
    body += bytes;
    if (body.size() > kMaxListingBytes)
      refuse("{} returned more than the limit of {} bytes", address, kMaxListingBytes);
  };
  const Response response = request_with_retries(
      {.address = address, .timeout_seconds = metadata_timeout_seconds(), .receive = receive},
      retries, [] { return 0; });
  return {body, response.links};
}

std::string Client::api_address(const char* verb, const std::string& rest) const {
  return fmt::format("{}/api/{}/{}/{}/{}", endpoint(), kind_ == kDataset ? "datasets" : "models",
                     repository_, verb, rest);
}

std::string Client::file_address(const std::string& commit, const std::string& path) const {
  return fmt::format("{}/{}{}/resolve/{}/{}", endpoint(), kind_ == kDataset ? "datasets/" : "",
                     repository_, commit, escaped(path));
}

std::string Client::commit_of(const std::string& revision, bool retries) {
  const std::string address = api_address("revision", as_one_word(revision));
  const auto answer =
      nlohmann::json::parse(query(address, retries).first, nullptr, /*allow_exceptions=*/false);
  const auto* commit =
      answer.contains("sha") ? answer["sha"].get_ptr<const std::string*>() : nullptr;
  if (commit == nullptr || !is_commit(*commit))
    throw Unavailable(RT_BAD_INPUT, address + " returned no commit; check HF_ENDPOINT");
  return *commit;
}

Folder Client::all_pages(std::string address) {
  Folder listed;
  for (int page = 0; !address.empty(); ++page) {
    if (page == kMaxPages) refuse("its list of files has more than {} pages", kMaxPages);
    const auto [body, links] = query(address, /*retries=*/true);
    add_page(body, listed);
    address = next_page(links);
  }
  return listed;
}

Listing Client::listing(const std::string& commit) {
  return all_pages(api_address("tree", commit + "?recursive=true")).files;
}

std::optional<Folder> Client::folder(const std::string& commit, const std::string& path) try {
  return all_pages(api_address("tree", commit + (path.empty() ? "" : '/' + as_one_word(path))));
} catch (const Unavailable& error) {
  if (error.http_status != kNotFound || path.empty()) throw;
  return std::nullopt;
}

void Client::read(const std::string& commit, const std::string& path, int64_t offset,
                  std::span<char> out) {
  const int64_t end = offset + std::ssize(out);
  int64_t reached = offset;
  const auto receive = [&](int64_t first, std::string_view bytes) {
    // A server may ignore the range, and send the whole file.
    const int64_t begin = std::max(first, offset), stop = std::min(first + std::ssize(bytes), end);
    if (begin >= stop) return;
    bytes.copy(&out[begin - offset], stop - begin, begin - first);
    reached = std::max(reached, stop);
  };
  request_with_retries({.address = file_address(commit, path),
                        .timeout_seconds = download_timeout_seconds(),
                        .last_byte = end - 1,
                        .receive = receive},
                       /*retries=*/true, [&] { return std::min(reached, end - 1); });
  if (reached < end) fail("it ends after {} bytes, before its listed size", reached);
}

void Client::download(const std::string& commit, const std::string& path, const ListedFile& file,
                      const fs::path& partial, const std::function<void(int64_t)>& advance) {
  const PartialFile output(partial);
  const Request request{.address = file_address(commit, path),
                        .timeout_seconds = download_timeout_seconds(),
                        .receive = [&](int64_t offset, std::string_view bytes) {
                          if (offset + std::ssize(bytes) > file.size)
                            fail("{} is longer than the {} bytes that were listed", path,
                                 file.size);
                          output.write(offset, bytes);
                          advance(offset + std::ssize(bytes));
                        }};
  // What an earlier process left may be damaged, so a wrong hash restarts the download once.
  for (const bool is_last : {false, true}) {
    const int64_t missing = file.size - output.size();
    if (const uintmax_t room = fs::space(partial).available; std::cmp_greater(missing, room)) {
      refuse(
          "{} needs {} more, but {} has {} free; make room, or set HF_HUB_CACHE to another folder",
          path, format_bytes(missing), cache_folder().string(),
          format_bytes(static_cast<int64_t>(room)));
    }
    // A range from the very end would be refused.
    const auto resume_at = [&] { return std::min(output.size(), file.size - 1); };
    if (missing > 0) request_with_retries(request, /*retries=*/true, resume_at);
    const std::string hash = file.sha256.empty() ? git_hash_of(partial) : sha256_of(partial);
    if (hash == file.hash()) break;
    const std::string problem =
        fmt::format("{} was downloaded with {} bytes and the hash {}, expected {} and {}", path,
                    output.size(), hash, file.size, file.hash());
    output.clear();
    if (is_last) fail("{}; check HF_ENDPOINT and any proxy", problem);
    spdlog::warn("{}; downloading it again", problem);
  }
  output.sync();
}

}  // namespace runtime::hub
