// Only this file is compiled with absolute paths, so ccache shares the others between clones.
#include "harness/paths.h"

std::string source_dir() {
  return SOURCE_DIR;
}

std::string build_dir() {
  return BINARY_DIR;
}
