// What the fuzz targets share. A finding is a crash, a sanitizer's report, any exception but a
// refusal that names the file, or an input that takes too much time or memory.
#pragma once

#include <runtime/abi.h>

#include <filesystem>
#include <string>
#include <string_view>

namespace fuzz {

// Each target defines this.
void try_input(std::string_view input);

void require(bool holds, std::string_view what);

// Writes the file below the current folder.
std::filesystem::path file_with(const std::filesystem::path& path, std::string_view bytes);

// Whether `read` succeeds. `Error` is the host's or the SDK's.
template <typename Error>
bool accepts(std::string_view name, const auto& read) {
  try {
    read();
    return true;
  } catch (const Error& error) {
    const std::string message = error.what();
    if constexpr (requires { error.code(); }) {
      require(error.code() == RT_BAD_INPUT, "a refusal has the status 2: " + message);
    } else {
      require(error.exit_status() == RT_BAD_INPUT, "a refusal has the status 2: " + message);
    }
    require(message.find(name) != std::string::npos, "a refusal names its file: " + message);
    return false;
  }
}

}  // namespace fuzz
