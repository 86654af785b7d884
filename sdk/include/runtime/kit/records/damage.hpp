// The host advises skipping a damaged sample, which is bad advice if every sample fails.
#pragma once

#include <functional>

#include <runtime/host.hpp>
#include <runtime/kit/files/hash.hpp>

namespace rt::records {

// Rethrows an error from reading one of `size` samples. It becomes a damaged sample, or bad input
// if no sample with loadable images can be found. `load_images` must refuse a bad sample, and
// return whether the sample has images.
[[noreturn]] inline void rethrow_read_error(const rt::Error& error, bool may_skip, int64_t size,
                                            const std::function<bool(int64_t index)>& load_images) {
  constexpr int64_t kTriedSamples = 32;
  if (error.code() != RT_BAD_INPUT) throw rt::Error(error);
  const auto are_all_bad = [&] {
    int64_t failures = 0;
    for (const int64_t index : files::evenly_spaced(size, kTriedSamples)) {
      try {
        if (load_images(index)) return false;
      } catch (const rt::Error& other) {
        if (other.code() != RT_BAD_INPUT) throw;
        ++failures;
      }
    }
    return failures > 1 || size == 1;
  };
  if (may_skip || !are_all_bad()) throw rt::Error(RT_DAMAGED_SAMPLE, error.what());
  rt::refuse(error.what(),
             size > 1 ? ". Every other sample with an image that was tried fails too" : "");
}

}  // namespace rt::records
