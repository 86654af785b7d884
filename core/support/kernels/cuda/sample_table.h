#pragma once

#include <c10/macros/Macros.h>

#include <cstdint>

namespace runtime::cuda {

// Cuts rows into parts that each lie within one sample. Every sample has as many parts as the
// longest one needs, so some parts are empty.
struct SampleTable {
  struct Part {
    int64_t sample, begin, end;
  };

  // [samples, 2]: the first row and the number of rows. If null, one sample has `longest` rows.
  const int64_t* ranges;
  int64_t samples, longest;

  static SampleTable single(int64_t rows) { return {nullptr, 1, rows}; }

  C10_HOST_DEVICE int64_t parts_per_sample(int64_t rows_per_part) const {
    return (longest + rows_per_part - 1) / rows_per_part;
  }
  int64_t parts(int64_t rows_per_part) const { return samples * parts_per_sample(rows_per_part); }

  C10_HOST_DEVICE Part part(int64_t index, int64_t rows_per_part) const {
    const int64_t sample = ranges != nullptr ? index / parts_per_sample(rows_per_part) : 0;
    const int64_t first = ranges != nullptr ? ranges[2 * sample] : 0;
    const int64_t end = first + (ranges != nullptr ? ranges[2 * sample + 1] : longest);
    const int64_t begin =
        first + (index - sample * parts_per_sample(rows_per_part)) * rows_per_part;
    return {sample, begin, begin + rows_per_part < end ? begin + rows_per_part : end};
  }
};

}  // namespace runtime::cuda
