#include "remote/hub/environment.h"

#include <pwd.h>
#include <strings.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <regex>

#include "base/error.h"
#include "base/text.h"

namespace runtime::hub {
namespace {

constexpr size_t kMaxTokenBytes = 1 << 16;
constexpr int64_t kDefaultTimeoutSeconds = 10, kMaxTimeoutSeconds = 3600;

bool is_on(std::initializer_list<const char*> names) {
  const std::string value = variable(names).value_or("");
  return std::ranges::any_of(std::array{"1", "on", "yes", "true"},
                             [&](const char* yes) { return strcasecmp(value.c_str(), yes) == 0; });
}

// Expands a leading ~ or ~USER like Python's expanduser. An unknown user is left unchanged.
std::string expand_user(const std::string& text) {
  if (!text.starts_with('~')) return text;
  const size_t end = std::min(text.find('/'), text.size());
  const std::string user = text.substr(1, end - 1);
  if (const auto home = variable({"HOME"}); home && user.empty()) return *home + text.substr(end);
  const passwd* entry = user.empty() ? getpwuid(getuid()) : getpwnam(user.c_str());
  return entry != nullptr ? entry->pw_dir + text.substr(end) : text;
}

// Expands $NAME and ${NAME} like Python's expandvars. An unset variable is left unchanged.
std::string expand_variables(std::string text) {
  const std::regex form(R"(\$(?:(\w+)|\{([^}]*)\}))");
  std::string expanded;
  for (std::smatch found; std::regex_search(text, found, form); text = found.suffix()) {
    const char* value = std::getenv(found.str(found[1].matched ? 1 : 2).c_str());
    expanded += found.prefix().str() + (value != nullptr ? value : found.str());
  }
  return expanded + text;
}

std::optional<fs::path> path_in(std::initializer_list<const char*> names) {
  const std::optional<std::string> text = variable(names);
  if (!text) return std::nullopt;
  return fs::current_path() / expand_variables(expand_user(*text));
}

std::optional<fs::path> home_folder() {
  if (auto home = path_in({"HF_HOME"})) return home;
  if (const auto caches = path_in({"XDG_CACHE_HOME"})) return *caches / "huggingface";
  if (const std::string home = expand_user("~"); home != "~")
    return fs::current_path() / home / ".cache/huggingface";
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
  // Messages quote the address.
  if (address.find('@') != std::string::npos)
    refuse("HF_ENDPOINT holds credentials; remove them, and set HF_TOKEN");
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

int64_t metadata_timeout_seconds() {
  return timeout_in("HF_HUB_ETAG_TIMEOUT");
}

int64_t download_timeout_seconds() {
  return timeout_in("HF_HUB_DOWNLOAD_TIMEOUT");
}

}  // namespace runtime::hub
