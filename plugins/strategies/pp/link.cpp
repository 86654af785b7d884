#include "link.h"

namespace pp {
namespace {

// A key's line of the header: type, whether it is differentiable, rank, and the shape.
constexpr int64_t kMaxRank = 8, kShapeAt = 3, kLine = kShapeAt + kMaxRank;

}  // namespace

Link::Link(const rt::Layout& layout, int32_t peer, std::vector<std::string> keys)
    : forward_(layout.group(RT_AXIS_PIPELINE, "values")),
      backward_(layout.group(RT_AXIS_PIPELINE, "gradients")),
      peer_(peer),
      keys_(std::move(keys)) {
  // NCCL connects two ranks at their first transfer, and blocks meanwhile. Later, that could be
  // while the peer is waiting for something else.
  const rt::Tensor token = rt::zeros({1}, RT_FLOAT32);
  for (const rt::Group& group : {forward_, backward_}) {
    (group.rank() < peer ? group.send(token, peer) : group.receive(token, peer)).wait();
  }
}

void Link::send(const rt::Group& group, const rt::Tensor& tensor) {
  const rt::Tensor dense = rt::contiguous(tensor);
  sending_.emplace_back(group.send(dense, peer_), dense);
}

rt::Tensor Link::receive(const rt::Group& group, const rt::Shape& shape, rt_dtype dtype) const {
  rt::Tensor tensor = rt::Tensor::empty(shape, dtype);
  group.receive(tensor, peer_).wait();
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
      rt::fail("the carry's ", key, " has ", shape.size(), " axes, but at most ", kMaxRank,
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
  const rt::Tensor header =
      receive(forward_, {std::ssize(keys_) * kLine}, RT_INT64).in_main_memory();
  std::span<const int64_t> line = rt::elements<int64_t>(header.array());
  for (const std::string& key : keys_) {
    const Described value{key,
                          static_cast<rt_dtype>(line[0]),
                          {line.begin() + kShapeAt, line.begin() + kShapeAt + line[2]}};
    step.put(micro_batch, RT_CARRY_VALUE, key,
             {receive(forward_, value.shape, value.dtype), line[1] != 0});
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

void Link::receive_gradients(const rt::Step& step, int32_t micro_batch) {
  for (const auto& [key, dtype, shape] : differentiable_.at(micro_batch)) {
    step.put(micro_batch, RT_CARRY_GRADIENT, key, {receive(backward_, shape, dtype)});
  }
}

}  // namespace pp
