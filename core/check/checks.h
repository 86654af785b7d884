// The conformance tests. Each throws what is wrong, or says what it covered.
#pragma once

#include "cli/variants.h"

namespace runtime {

// The plugin under test, in a config that uses it on one rank.
struct Subject {
  const Plugin& plugin;
  Invocation config;
  std::string section;  // that has its options
};

// Of what it declares.
std::string check_descriptor(const fs::path& path);
std::string check_options(const Plugin& plugin);

// Of what it does.
std::string check_ranges(const Subject& subject, const World& world);
std::string check_handles(const Subject& subject, const World& world);
std::string check_errors(const Subject& subject, const World& world);
std::string check_repeatability(const Subject& subject, const World& world);
std::string check_empty_batches(const Subject& subject, const World& world);
std::string check_samples_apart(const Subject& subject, const World& world);
std::string check_reading(const Subject& subject, const World& world);
std::string check_kernels(const Subject& subject, const World& world);

}  // namespace runtime
