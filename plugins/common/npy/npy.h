// Reads and writes NumPy's .npy files.
#pragma once

#include <runtime/kit/files.hpp>
#include <runtime/tensor.hpp>

namespace npy {

struct Integers {
  rt::Shape shape;
  std::vector<int64_t> values;  // row-major
};

// Reads integers of any width, sign, byte order and axis order, from a file of at most 64 MiB.
Integers read_integers(const rt::files::Path& path);

// Returns what precedes the values in a file of RT_INT64 or RT_FLOAT32.
std::string header_of(rt_dtype dtype, const rt::Shape& shape);
// Writes an array of RT_INT64 or RT_FLOAT32.
void write(const rt::files::Path& path, const rt_array& array);

// Formats a shape as Python does: (1, 2, 256).
std::string to_text(const rt::Shape& shape);

}  // namespace npy
