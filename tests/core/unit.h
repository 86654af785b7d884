// Every unit test includes this in place of doctest's header.
#pragma once

// LibTorch has a CHECK too. Including its header here keeps it from replacing doctest's later.
#include <c10/util/Logging.h>
#undef CHECK
#include <doctest/doctest.h>

#include <map>
#include <string>

#include "base/error.h"
#include "config/document.h"

namespace runtime {

// Maps each key to its value as TOML text.
using TomlValues = std::map<std::string, std::string>;

inline RawSection raw_section(const TomlValues& values) {
  RawSection raw;
  for (const auto& [key, text] : values) raw.entries[key] = {parse_value(text).value()};
  return raw;
}

// Returns the message with which `body` rejects its input (exit status 2), or "" if it does not.
template <typename Body>
doctest::String rejection(const Body& body) {
  try {
    body();
  } catch (const Error& error) {
    if (error.exit_status() != RT_BAD_INPUT) throw;
    return error.what();
  }
  return "";
}

}  // namespace runtime

// Checks that the expression rejects its input with a message that contains `part`.
#define CHECK_REJECTS(part, ...) \
  CHECK(runtime::rejection([&] { static_cast<void>(__VA_ARGS__); }) == doctest::Contains(part))
