#include "link.h"

namespace pp {
namespace {

// The header has one line per key: dtype, whether it is differentiable, ndim, and the shape.
constexpr int64_t kMaxRank = 8, kShapeAt = 3, kLine = kShapeAt + kMaxRank;

}  // namespace

Link::Link(const rt::Layout& layout, int32_t peer, std::vector<std::string> keys)
    : forward_(layout.group(RT_AXIS_PIPELINE, "values")),
      backward_(layout.group(RT_AXIS_PIPELINE, "gradients")),
      peer_(peer),
      keys_(std::move(keys)) {
  // NCCL blocks while it connects two ranks, at their first transfer in each direction. Connecting
  // now avoids a deadlock with a peer that is waiting for something else.
  const rt::Tensor token = rt::zeros({1}, RT_FLOAT32);
  const bool is_earlier = forward_.rank() < peer;
  (is_earlier ? forward_.send(token, peer) : forward_.receive(token, peer)).wait();
  (is_earlier ? backward_.receive(token, peer) : backward_.send(token, peer)).wait();
}

void Link::send(const rt::Group& group, const rt::Tensor& tensor) {
  const rt::Tensor dense = rt::contiguous(tensor);
  sending_.emplace_back(group.send(dense, peer_), dense);
}

rt::Tensor Link::receive(const rt::Shape& shape, rt_dtype dtype) const {
  rt::Tensor tensor = rt::Tensor::empty(shape, dtype);
  forward_.receive(tensor, peer_).wait();
  return tensor;
}

void Link::finish_sending() {
  for (auto& [work, tensor] : sending_) work.wait();
  sending_.clear();
}

void Link::send_values(const rt::Step& step, int32_t micro_batch) {
  finish_sending();
  std::vector<Described>& expecting = differentiable_[micro_batch] = {};
  std::vector<int64_t> header;
  rt::Tensors values;
  for (const std::string& key : keys_) {
    const auto [tensor, differentiable] = step.take(micro_batch, RT_CARRY_VALUE, key);
    const rt::Shape shape = tensor.shape();
    if (std::ssize(shape) > kMaxRank)
      rt::fail("the carry's ", key, " has ", shape.size(), " dimensions, but at most ", kMaxRank,
               " can cross stages");
    header.insert(header.end(), {tensor.dtype(), differentiable ? 1 : 0, std::ssize(shape)});
    header.insert(header.end(), shape.begin(), shape.end());
    values.push_back(tensor);
    header.resize(values.size() * kLine);
    if (differentiable) expecting.push_back({key, tensor.dtype(), shape});
  }
  send(forward_, rt::Tensor::of(header, {std::ssize(header)}));
  for (const rt::Tensor& value : values) send(forward_, value);
}

void Link::receive_values(const rt::Step& step, int32_t micro_batch) {
  std::vector<Described>& owing = differentiable_[micro_batch] = {};
  const rt::Tensor header = receive({std::ssize(keys_) * kLine}, RT_INT64).in_main_memory();
  std::span<const int64_t> line = rt::elements<int64_t>(header.array());
  for (const std::string& key : keys_) {
    const Described value{key,
                          static_cast<rt_dtype>(line[0]),
                          {line.begin() + kShapeAt, line.begin() + kShapeAt + line[2]}};
    step.put(micro_batch, RT_CARRY_VALUE, key, {receive(value.shape, value.dtype), line[1] != 0});
    if (line[1] != 0) owing.push_back(value);
    line = line.subspan(kLine);
  }
}

void Link::send_gradients(const rt::Step& step, int32_t micro_batch) {
  finish_sending();
  for (const auto& [key, dtype, shape] : differentiable_.at(micro_batch)) {
    const rt::Tensor gradient = step.take(micro_batch, RT_CARRY_GRADIENT, key).tensor;
    send(backward_, gradient ? gradient : rt::zeros(shape, dtype));
  }
}

void Link::expect_gradients(int32_t micro_batch) {
  if (!arriving_.empty()) return;
  for (const auto& [key, dtype, shape] : differentiable_.at(micro_batch)) {
    const rt::Tensor gradient = rt::Tensor::empty(shape, dtype);
    arriving_.emplace_back(backward_.receive(gradient, peer_), gradient);
  }
}

void Link::receive_gradients(const rt::Step& step, int32_t micro_batch) {
  expect_gradients(micro_batch);
  const std::vector<Described>& expected = differentiable_.at(micro_batch);
  for (size_t i = 0; i < expected.size(); ++i) {
    arriving_[i].first.wait();
    step.put(micro_batch, RT_CARRY_GRADIENT, expected[i].key, {arriving_[i].second});
  }
  arriving_.clear();
}

}  // namespace pp
