// A Pass gives a unit's forward pass its parameters, the batch, the carry and streams of rows.
#pragma once

#include <runtime/extensions.hpp>
#include <runtime/ops.hpp>

#include <span>
#include <vector>

namespace rt {

// These are handles to declarations, by their index in the blueprint.
struct Parameter {
  int32_t index = -1;
  explicit operator bool() const { return index >= 0; }
};
struct Field {
  int32_t index = -1;
};
struct Term {
  int32_t index = -1;
};

struct Sum {
  int32_t index = -1;
  int64_t size = 0;
};
struct RowMetric {
  int32_t index = -1;
};

// One field of all the samples of the micro-batch.
class BatchField {
 public:
  BatchField(const rt_batch_field& field, int64_t samples)
      : tensor_(Tensor::adopt(field.tensor)), field_(field), samples_(samples) {}

  // Returns the elements of all samples, flattened and concatenated.
  const Tensor& tensor() const { return tensor_; }

  // Returns the same elements in CPU memory, so that reading them does not synchronize the device.
  template <typename T>
  std::span<const T> values() const {
    rt_array array = tensor_.array();
    array.data = field_.data;
    return elements<T>(array);
  }

  // Returns each sample's size along `axis`.
  std::vector<int64_t> sizes(int axis = 0) const {
    std::vector<int64_t> sizes(samples_);
    for (int64_t i = 0; i < samples_; ++i) sizes[i] = field_.shapes[i * field_.ndim + axis];
    return sizes;
  }

  // Returns one tensor per sample, in the sample's shape.
  std::vector<Tensor> by_sample() const {
    std::vector<Tensor> tensors;
    for (int64_t i = 0, start = 0; i < samples_; ++i) {
      const Shape shape(field_.shapes + i * field_.ndim, field_.shapes + (i + 1) * field_.ndim);
      tensors.push_back(reshape(narrow(tensor_, 0, start, element_count(shape)), shape));
      start += element_count(shape);
    }
    return tensors;
  }

 private:
  Tensor tensor_;
  rt_batch_field field_;
  int64_t samples_;
};

// A stream says which sample and position each row of an activation belongs to. Every layer takes
// one.
class Stream {
 public:
  Stream(rt_pass* pass, const rt_stream* handle) : pass_(pass), handle_(handle) {}

  rt_pass* pass() const { return pass_; }
  const rt_stream* get() const { return handle_; }

  rt_stream_info info() const {
    auto info = sized<rt_stream_info>();
    host().stream_describe(pass_, handle_, &info);
    return info;
  }
  // Picks this rank's rows from a [whole rows, ...] tensor.
  Tensor take(const Tensor& whole) const {
    return Tensor::from(host().stream_take, pass_, handle_, whole.get());
  }
  // Returns a selection: the stream of the whole rows for which `keep` is not 0.
  Stream select(const char* name, const std::vector<uint8_t>& keep) const {
    if (std::ssize(keep) != info().whole_rows)
      fail("stream ", name, " got ", keep.size(), " marks for ", info().whole_rows, " rows");
    const rt_stream* selection = nullptr;
    check(host().stream_select(pass_, name, handle_, keep.data(), &selection));
    return {pass_, selection};
  }
  // Picks a selection's rows from a tensor of its parent's rows.
  Tensor filter(const Tensor& parent_rows) const {
    return Tensor::from(host().stream_filter, pass_, handle_, parent_rows.get());
  }
  // All-gathers this rank's rows into the whole rows.
  Tensor whole(const Tensor& rows) const {
    return Tensor::from(host().stream_whole, pass_, handle_, rows.get());
  }
  // Expands a [samples, ...] tensor to this rank's rows.
  Tensor broadcast(const Tensor& per_sample) const {
    return Tensor::from(host().stream_broadcast, pass_, handle_, per_sample.get());
  }

  // These two are for strategies. They describe the rows of the rank at `peer` along `axis`, and
  // those of all ranks along it.
  std::span<const rt_span> peer_rows(uint32_t axis, int32_t peer) const {
    const rt_span* spans = nullptr;
    int64_t count = 0;
    check(host().stream_peer_rows(pass_, handle_, axis, peer, &spans, &count));
    return {spans, static_cast<size_t>(count)};
  }
  Stream gathered(uint32_t axis) const {
    const rt_stream* stream = nullptr;
    check(host().stream_gathered(pass_, handle_, axis, &stream));
    return {pass_, stream};
  }

 private:
  rt_pass* pass_;
  const rt_stream* handle_;
};

// Merges the rows of two selections that partition one stream back into that stream's rows.
inline Tensor join(const Stream& first, const Tensor& first_rows, const Stream& second,
                   const Tensor& second_rows) {
  const rt_stream* selections[] = {first.get(), second.get()};
  rt_tensor* rows[] = {first_rows.get(), second_rows.get()};
  return Tensor::from(host().stream_join, first.pass(), selections, rows, 2);
}

class Pass {
 public:
  explicit Pass(rt_pass* handle) : handle_(handle) { host().pass_describe(handle, &info_); }

  rt_pass* get() const { return handle_; }
  bool training() const { return info_.training != 0; }
  int64_t sample_count() const { return info_.sample_count; }
  int32_t unit() const { return info_.unit; }
  rt_dtype compute_dtype() const { return info_.compute_dtype; }

  // Returns an empty handle for a parameter that was never declared, such as an absent bias.
  Tensor operator[](Parameter parameter) const {
    return parameter ? Tensor::from(host().pass_parameter, handle_, parameter.index) : Tensor();
  }
  BatchField operator[](Field field) const {
    auto out = sized<rt_batch_field>();
    check(host().pass_field(handle_, field.index, &out));
    return {out, sample_count()};
  }

  // Returns the size of this rank's part of a parameter's segment, for splitting a fused output.
  int64_t segment_size(Parameter parameter, int32_t segment) const {
    int64_t size = 0;
    check(host().pass_segment_size(handle_, parameter.index, segment, &size));
    return size;
  }

  Tensor read(const char* key) const { return Tensor::from(host().pass_read, handle_, key); }
  void write(const char* key, const Tensor& tensor) const {
    check(host().pass_write(handle_, key, tensor.get()));
  }
  void add_loss(Term term, const Stream& rows, const Tensor& values) const {
    check(host().pass_add_loss(handle_, term.index, rows.get(), values.get()));
  }
#if RT_ABI_MINOR >= 1
  // `values` is the total over this rank's rows of the stream.
  void add_to_sum(Sum sum, const Stream& rows, const Tensor& values) const {
    check(detail::sums().add_to_sum(handle_, sum.index, rows.get(), values.get()));
  }
  // `values` is [rows, width].
  void add_rows(RowMetric metric, const Stream& rows, const Tensor& values) const {
    check(detail::sums().add_rows(handle_, metric.index, rows.get(), values.get()));
  }
#endif

  // Opens a stream in which sample i has lengths[i] rows.
  Stream stream(const char* name, const std::vector<int64_t>& lengths) const {
    if (std::ssize(lengths) != sample_count()) {
      fail("stream ", name, " got ", lengths.size(), " lengths for ", sample_count(), " samples");
    }
    const rt_stream* stream = nullptr;
    check(host().stream_open(handle_, name, lengths.data(), &stream));
    return {handle_, stream};
  }
  // Opens a stream in which part i, such as an image, has lengths[i] rows and belongs to
  // samples[i].
  Stream parts(const char* name, const std::vector<int64_t>& lengths,
               const std::vector<int64_t>& samples) const {
    if (lengths.size() != samples.size())
      fail("stream ", name, " got ", lengths.size(), " lengths for ", samples.size(), " parts");
    const rt_stream* stream = nullptr;
    check(host().stream_open_parts(handle_, name, lengths.data(), samples.data(),
                                   std::ssize(lengths), &stream));
    return {handle_, stream};
  }
  // Returns the stream with one row per sample, which every rank that works on the sample holds.
  Stream samples() const { return {handle_, nullptr}; }

 private:
  rt_pass* handle_;
  rt_pass_info info_ = sized<rt_pass_info>();
};

}  // namespace rt
