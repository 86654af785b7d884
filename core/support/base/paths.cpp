#include "base/paths.h"

#include <unistd.h>

#include <algorithm>
#include <boost/dll/runtime_symbol_info.hpp>

#include "base/error.h"
#include "base/text.h"

namespace runtime {

bool stays_inside(std::string_view path) {
  constexpr size_t kMaxPathBytes = 1024;
  if (path.size() > kMaxPathBytes) return false;
  if (std::ranges::any_of(path, [](char c) { return static_cast<unsigned char>(c) < ' '; }))
    return false;
  while (true) {
    const std::string_view part = path.substr(0, path.find('/'));
    if (part.empty() || part == "." || part == "..") return false;
    if (part.size() == path.size()) return true;
    path.remove_prefix(part.size() + 1);
  }
}

fs::path temporary_path_in(const fs::path& folder) {
  return folder / fmt::format(".{}-{}.partial", host_name(), getpid());
}

fs::path program_path() {
  return boost::dll::program_location();
}

fs::path program_tree() {
  return program_path().parent_path().parent_path();
}

fs::path share_folder() {
  return program_tree() / "share/runtime";
}

fs::path templates_folder() {
  return share_folder() / "templates";
}

}  // namespace runtime
