#pragma once

#include <map>
#include <optional>
#include <string>

#include "engine/parallelism.h"

namespace runtime {

// Holds the streams that a model has opened on one micro-batch. Opening a name again returns the
// same stream.
class Streams {
 public:
  Streams(int64_t sample_count, const Parallelism& parallelism)
      : parallelism_(parallelism), samples_(std::vector<int64_t>(sample_count, 1)) {}

  const Stream& open(const std::string& name, std::span<const int64_t> lengths,
                     const std::optional<std::vector<int64_t>>& owners = {});
  const Stream& select(const std::string& name, const rt_stream* parent, const uint8_t* keep);
  // A null handle means one row per sample. That stream is never split.
  const Stream& at(const rt_stream* handle) const;
  const std::map<std::string, Stream>& by_name() const { return named_; }

 private:
  const Parallelism& parallelism_;
  Stream samples_;
  std::map<std::string, Stream> named_;
};

}  // namespace runtime
