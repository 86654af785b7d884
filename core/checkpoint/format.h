// The names that the writer and the reader of checkpoints share.
#pragma once

namespace runtime::checkpoint_format {

constexpr int kVersion = 1;
constexpr const char* kFolder = "checkpoints";
constexpr const char* kStepPrefix = "step-";
constexpr const char* kManifest = "manifest.json";

}  // namespace runtime::checkpoint_format
