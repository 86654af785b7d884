#include <curl/curl.h>

#include <array>
#include <exception>

#include "base/error.h"
#include "remote/hub/environment.h"
#include "remote/hub/network.h"

namespace runtime::hub {
namespace {

constexpr long kMaxRedirects = 10, kPartialContent = 206;

class Transfer {
 public:
  explicit Transfer(const Request& request) : request_(request) {
    if (!curl_) fail("libcurl cannot start");
    set(CURLOPT_URL, request.address.c_str());
    set(CURLOPT_USERAGENT, "runtime/" RUNTIME_VERSION);
    set(CURLOPT_PROTOCOLS_STR, "http,https");
    set(CURLOPT_REDIR_PROTOCOLS_STR, request.address.starts_with("https") ? "https" : "http,https");
    set(CURLOPT_FOLLOWLOCATION, 1L);
    set(CURLOPT_MAXREDIRS, kMaxRedirects);
    if (!request.token.empty()) {
      // libcurl withholds the token from any other server, port or protocol that a redirect leads
      // to.
      set(CURLOPT_HTTPAUTH, CURLAUTH_BEARER);
      set(CURLOPT_XOAUTH2_BEARER, request.token.c_str());
    }
    set(CURLOPT_CONNECTTIMEOUT, static_cast<long>(request.timeout_seconds));
    set(CURLOPT_LOW_SPEED_TIME, static_cast<long>(request.timeout_seconds));
    set(CURLOPT_LOW_SPEED_LIMIT, 1L);
    set(CURLOPT_NOSIGNAL, 1L);
    set(CURLOPT_BUFFERSIZE, 1L << 19);
    if (request.first_byte > 0 || request.last_byte) {
      const std::string last = request.last_byte ? std::to_string(*request.last_byte) : "";
      set(CURLOPT_RANGE, fmt::format("{}-{}", request.first_byte, last).c_str());
    }
    set(CURLOPT_ERRORBUFFER, problem_.data());
    set(CURLOPT_WRITEFUNCTION, &Transfer::receive);
    set(CURLOPT_WRITEDATA, this);
    follow_environment();
  }

  Response run() {
    const CURLcode code = curl_easy_perform(curl_.get());
    if (thrown_) std::rethrow_exception(thrown_);
    Response response{.status = static_cast<int>(status())};
    if (code != CURLE_OK)
      response.problem = problem_[0] != '\0' ? problem_.data() : curl_easy_strerror(code);
    response.is_permanent = code == CURLE_PEER_FAILED_VERIFICATION ||
                            code == CURLE_SSL_CACERT_BADFILE || code == CURLE_URL_MALFORMAT ||
                            code == CURLE_UNSUPPORTED_PROTOCOL || code == CURLE_TOO_MANY_REDIRECTS;
    curl_off_t seconds = 0;
    curl_easy_getinfo(curl_.get(), CURLINFO_RETRY_AFTER, &seconds);
    response.retry_after_seconds = seconds;
    response.explanation = header("X-Error-Message");
    response.links = header("Link");
    response.rate_limit = header("RateLimit");
    return response;
  }

 private:
  template <typename T>
  void set(CURLoption option, T value) {
    if (const CURLcode code = curl_easy_setopt(curl_.get(), option, value); code != CURLE_OK)
      fail("libcurl refuses its option {}: {}", static_cast<int>(option), curl_easy_strerror(code));
  }

  // Applies the variables that Python's HTTP clients read and libcurl does not.
  void follow_environment() {
    if (const auto file = variable({"SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"}))
      set(CURLOPT_CAINFO, file->c_str());
    if (const auto folder = variable({"SSL_CERT_DIR"})) set(CURLOPT_CAPATH, folder->c_str());
    if (const auto proxy = variable({"http_proxy", "HTTP_PROXY"});
        proxy && request_.address.starts_with("http:"))
      set(CURLOPT_PROXY, proxy->c_str());
  }

  long status() const {
    long status = 0;
    curl_easy_getinfo(curl_.get(), CURLINFO_RESPONSE_CODE, &status);
    return status;
  }

  std::string header(const char* name) const {
    curl_header* found = nullptr;
    const CURLHcode code = curl_easy_header(curl_.get(), name, 0, CURLH_HEADER, -1, &found);
    return code == CURLHE_OK ? found->value : "";
  }

  static size_t receive(char* bytes, size_t /*one*/, size_t count, void* context) {
    Transfer& self = *static_cast<Transfer*>(context);
    const long status = self.status();
    if (status / 100 != 2) return count;
    try {
      const int64_t first = status == kPartialContent ? self.request_.first_byte : 0;
      self.request_.receive(first + self.received_, {bytes, count});
    } catch (...) {
      self.thrown_ = std::current_exception();
      return 0;
    }
    self.received_ += static_cast<int64_t>(count);
    return count;
  }

  const Request& request_;
  std::array<char, CURL_ERROR_SIZE> problem_{};
  std::unique_ptr<CURL, void (*)(CURL*)> curl_{curl_easy_init(), curl_easy_cleanup};
  int64_t received_ = 0;
  std::exception_ptr thrown_;
};

}  // namespace

const char* why_downloads_are_disabled() {
  return nullptr;
}

Response get(const Request& request) {
  return Transfer(request).run();
}

std::string escaped(const std::string& path) {
  const std::unique_ptr<char, void (*)(void*)> whole(curl_easy_escape(nullptr, path.c_str(), 0),
                                                     curl_free);
  if (!whole) throw std::bad_alloc();
  std::string text = whole.get();
  for (size_t at = 0; (at = text.find("%2F", at)) != std::string::npos;) text.replace(at, 3, "/");
  return text;
}

}  // namespace runtime::hub
