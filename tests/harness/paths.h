// The absolute paths of the checkout and of the build folder.
#pragma once

#include <string>

std::string source_dir();
std::string build_dir();
