// Streams conversations from tar shards and Parquet files.
#pragma once

#include <runtime/kit/records/streaming.hpp>

#include "inspector.h"

namespace conversations {

// Gives one of `size` conversations to the model. `at` returns any of them.
using Fill =
    std::function<void(int64_t index, int64_t size, const std::function<Indexed(int64_t)>& at,
                       const rt::Sample& sample)>;

// `check` may refuse each conversation as it arrives. Returns null if the data is to be indexed.
std::unique_ptr<rt::Shards> open_stream(const Sources& sources, const rt::Blueprint& model,
                                        const rt::chat::Processor& processor, rt::Streaming request,
                                        std::function<void(const Inspected&)> check, Fill fill);

}  // namespace conversations
