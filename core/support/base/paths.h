#pragma once

#include "base/file.h"

namespace runtime {

// Returns whether `path` is relative, and each of its parts leads one level down.
bool stays_inside(std::string_view path);

// Returns a path in `folder` that no other process uses, on any node that shares the folder.
fs::path temporary_path_in(const fs::path& folder);

// An installed tree and a build folder have the same layout, and either may have been moved.
fs::path program_path();
fs::path program_tree();
fs::path share_folder();
fs::path templates_folder();

}  // namespace runtime
