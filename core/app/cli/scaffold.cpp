#include "cli/scaffold.h"

#include <boost/algorithm/string/replace.hpp>

#include <algorithm>
#include <cctype>

#include "base/error.h"
#include "base/paths.h"
#include "base/text.h"
#include "bindings/host_table.h"
#include "plugin/plugin.h"

namespace runtime {
namespace {

constexpr size_t kMaxNameLength = 64, kMaxTemplateBytes = 1 << 20;

// The name becomes a folder, a file, a CMake target, a TOML key and an item of --strategy.
void check_name(const std::string& name) {
  const auto is_plain = [](unsigned char c) {
    return std::isalnum(c) != 0 || c == '_' || c == '-';
  };
  if (name.size() > kMaxNameLength || !matches("[a-zA-Z]*", name) ||
      !std::ranges::all_of(name, is_plain)) {
    refuse(
        "\"{}\" cannot name a plugin: expected a letter, then letters, digits, _ or -, and at most "
        "{} in all. The project goes into the current folder",
        name, kMaxNameLength);
  }
  for (const char* reserved : {"all", "clean", "depend", "edit_cache", "help", "install", "none",
                               "preinstall", "rebuild_cache"}) {
    if (name == reserved)
      refuse("\"{}\" is reserved by CMake or by --strategy; choose another name", name);
  }
  if (const std::optional<fs::path> taken = PluginSearch(host_table()).locate(name))
    refuse("there already is a plugin \"{}\", {}; choose another name", name, taken->string());
}

void make_empty_folder(const fs::path& folder) {
  std::error_code error;
  if (fs::exists(fs::symlink_status(folder, error)) &&
      !(fs::is_directory(folder, error) && fs::is_empty(folder, error))) {
    refuse("{} exists, and is not an empty folder; move it away, or choose another name",
           folder.string());
  }
  fs::create_directory(folder, error);
  if (error) refuse("{}: cannot make this folder: {}", folder.string(), error.message());
}

// Returns a command that runs this program from any folder. The wheel must use its launcher.
std::string shell_command() {
  const char* launcher = std::getenv("RUNTIME_LAUNCHER");
  const fs::path program = launcher != nullptr ? launcher : program_path();
  const char* path = std::getenv("PATH");
  for (const fs::path folder : split(path != nullptr ? path : "", ':')) {
    std::error_code absent;
    if (!fs::is_regular_file(folder / program.filename(), absent)) continue;
    if (folder.is_absolute() && fs::equivalent(folder / program.filename(), program, absent))
      return program.filename();
    break;
  }
  if (!matches("*[!a-zA-Z0-9/._+-]*", program)) return program;
  return "'" + boost::replace_all_copy(program.string(), "'", "'\\''") + "'";
}

}  // namespace

void write_plugin_project(const std::string& kind, const std::string& name) {
  check_name(name);
  const auto filled = [&](const std::string& file) {
    std::string text = read_file(templates_folder() / file, kMaxTemplateBytes);
    boost::replace_all(text, "@NAME@", name);
    boost::replace_all(text, "@ABI@", fmt::format("{}.{}", RT_ABI_MAJOR, RT_ABI_MINOR));
    boost::replace_all(text, "@PREFIX@", program_tree().string());
    return text;
  };
  const std::pair<std::string, std::string> files[] = {
      {"CMakeLists.txt", filled("CMakeLists.txt.in")},
      {name + ".cpp", filled(kind + ".cpp")},
      {"exp.toml", filled(kind + ".toml")}};

  const fs::path folder = fs::absolute(name);
  make_empty_folder(folder);
  for (const auto& [file, text] : files) write_file(folder / file, text);
  const std::string verification =
      kind == "logger" ? ""
                       : fmt::format("  {} verify exp.toml --nproc 4 --strategy {},tp=2\n",
                                     shell_command(), kind == "strategy" ? name : "fsdp");
  fmt::print(
      "Wrote CMakeLists.txt, {0}.cpp and exp.toml into {0}/. Next:\n\n"
      "  cd {0}\n"
      "  cmake -S . -B build && cmake --build build\n"
      "  {1} run exp.toml --nproc 2\n"
      "{2}"
      "  {1} check build/{0}.so\n",
      name, shell_command(), verification);
}

}  // namespace runtime
