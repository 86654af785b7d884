// Each conformance test throws on failure, or returns a summary of what it covered.
#pragma once

#include "launch/variants.h"

namespace runtime {

// Holds the plugin under test, and a config that uses it on one rank.
struct Subject {
  const Plugin& plugin;
  Invocation config;
  std::string section;  // the section with its options
};

// Returns a data-parallel strategy and one that splits experts, as in --strategy.
std::string expert_layout();

// These test the plugin's declarations.
std::string check_descriptor(const fs::path& path);
std::string check_options(const Plugin& plugin);

// These test the plugin on one rank.
std::string check_step(const Subject& subject, const World& world);
std::string check_ranges(const Subject& subject, const World& world);
std::string check_handles(const Subject& subject, const World& world);
std::string check_errors(const Subject& subject, const World& world);
std::string check_repeatability(const Subject& subject, const World& world);
std::string check_empty_batches(const Subject& subject, const World& world);
std::string check_samples_apart(const Subject& subject, const World& world);
std::string check_reading(const Subject& subject, const World& world);
std::string check_streaming(const Subject& subject, const World& world);
std::string check_kernels(const Subject& subject, const World& world);

// Calls each of a logger's functions, for a run in `folder`.
std::string check_logging(const Subject& subject, const fs::path& folder);

// These compare two ranks with one, and launch the ranks themselves.
std::string check_layouts(const Subject& subject);
std::string check_two_ranks(const Subject& subject);
std::string check_one_sample(const Subject& subject);
std::string check_bfloat16(const Subject& subject);

}  // namespace runtime
