#include "engine/streams.h"

#include "plugin/boundary.h"

namespace runtime {

const Stream& Streams::open(const std::string& name, std::span<const int64_t> lengths,
                            const std::optional<std::vector<int64_t>>& owners) {
  if (owners && !owners->empty() &&
      (!std::ranges::is_sorted(*owners) || owners->front() < 0 ||
       owners->back() >= std::ssize(samples_.lengths())))
    fail("the parts of the stream {} must be of the batch's samples, in their order", name);
  const auto [entry, is_new] = named_.try_emplace(name, lengths, owners);
  Stream& stream = entry->second;
  if (is_new) parallelism_.split_rows(stream);
  if (!std::ranges::equal(stream.lengths(), lengths) || stream.owners() != owners) {
    fail("the stream {} was opened before with other lengths; give this one a different name",
         name);
  }
  return stream;
}

const Stream& Streams::select(const std::string& name, const rt_stream* parent,
                              const uint8_t* keep) {
  if (parent == nullptr) fail("the stream {} needs a stream to select from", name);
  const std::span marks = span_of(keep, at(parent).starts().back());
  const Stream& selection = named_.try_emplace(name, at(parent), marks).first->second;
  if (!selection.selects(at(parent), marks)) {
    fail("the stream {} was opened before with other rows; give this one a different name", name);
  }
  return selection;
}

const Stream& Streams::at(const rt_stream* handle) const {
  if (handle == nullptr) return samples_;
  check_handle(handle);
  return *static_cast<const Stream*>(handle);
}

}  // namespace runtime
