#include "hub/environment.h"

#include <strings.h>

#include <algorithm>
#include <array>

#include "base/error.h"
#include "base/text.h"
#include "config/document.h"

namespace runtime::hub {
namespace {

constexpr size_t kMaxTokenBytes = 1 << 16;
constexpr int64_t kDefaultTimeoutSeconds = 10, kMaxTimeoutSeconds = 3600;

bool is_on(std::initializer_list<const char*> names) {
  const std::string value = variable(names).value_or("");
  return std::ranges::any_of(std::array{"1", "on", "yes", "true"},
                             [&](const char* yes) { return strcasecmp(value.c_str(), yes) == 0; });
}

std::optional<fs::path> path_in(std::initializer_list<const char*> names) {
  const std::optional<std::string> text = variable(names);
  return text ? std::optional(resolve_path(fs::current_path(), *text)) : std::nullopt;
}

std::optional<fs::path> home_folder() {
  if (auto home = path_in({"HF_HOME"})) return home;
  if (const auto caches = path_in({"XDG_CACHE_HOME"})) return *caches / "huggingface";
  if (const auto home = path_in({"HOME"})) return *home / ".cache/huggingface";
  return std::nullopt;
}

int64_t timeout_in(const char* name) {
  const std::optional<std::string> text = variable({name});
  const std::optional<int64_t> seconds = text ? parse_integer(*text) : 0;
  if (!seconds || *seconds < 0) refuse("{} is \"{}\", expected whole seconds", name, *text);
  return *seconds == 0 ? kDefaultTimeoutSeconds : std::min(*seconds, kMaxTimeoutSeconds);
}

}  // namespace

std::optional<std::string> variable(std::initializer_list<const char*> names) {
  for (const char* name : names) {
    if (const char* value = std::getenv(name); value != nullptr && *value != '\0') return value;
  }
  return std::nullopt;
}

fs::path cache_folder() {
  if (const auto named = path_in({"HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE"})) return *named;
  if (const auto home = home_folder()) return *home / "hub";
  refuse("HOME is not set, so there is no cache; set HF_HOME to a folder");
}

std::string endpoint() {
  std::string address = variable({"HF_ENDPOINT"}).value_or("https://huggingface.co");
  address.erase(address.find_last_not_of('/') + 1);
  if (!address.starts_with("https://") && !address.starts_with("http://"))
    refuse("HF_ENDPOINT is \"{}\", expected an address that starts with https://", address);
  return address;
}

std::string token() {
  if (is_on({"HF_HUB_DISABLE_IMPLICIT_TOKEN"})) return "";
  std::optional<std::string> text = variable({"HF_TOKEN", "HUGGING_FACE_HUB_TOKEN"});
  std::optional<fs::path> file = path_in({"HF_TOKEN_PATH"});
  if (const auto home = home_folder(); home && !file) file = *home / "token";
  if (!text && file && fs::exists(*file)) text = read_file(*file, kMaxTokenBytes);
  std::string cleaned = text.value_or("");
  std::erase_if(cleaned, [](char c) { return static_cast<unsigned char>(c) <= ' '; });
  return cleaned;
}

bool is_offline() {
  return is_on({"HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE"});
}

bool hides_progress() {
  return is_on({"HF_HUB_DISABLE_PROGRESS_BARS"});
}

int64_t question_timeout_seconds() {
  return timeout_in("HF_HUB_ETAG_TIMEOUT");
}

int64_t download_timeout_seconds() {
  return timeout_in("HF_HUB_DOWNLOAD_TIMEOUT");
}

}  // namespace runtime::hub
