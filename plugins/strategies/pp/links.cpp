#include "links.h"

namespace pp {
namespace {

// A stage waits for a send only once this many later ones have started.
constexpr size_t kSendsInFlight = 2;

}  // namespace

Links::Links(const rt::Layout& layout, std::vector<std::vector<std::string>> keys)
    : forward_(layout, RT_AXIS_PIPELINE, "values"),
      backward_(layout.group(RT_AXIS_PIPELINE, "gradients")),
      keys_(std::move(keys)) {
  // NCCL blocks while it connects two ranks, at their first transfer in each direction. Connecting
  // now avoids a deadlock with a peer that is waiting for something else.
  const rt::Tensor token = rt::zeros({1}, RT_FLOAT32);
  for (int32_t chunk = 1; chunk <= backward_.size() && chunk < std::ssize(keys_); ++chunk) {
    const int32_t earlier = stage_of(chunk - 1), later = stage_of(chunk);
    if (backward_.rank() == earlier) {
      forward_.send({{token}, {0}}, later).wait();
      backward_.receive(token, later).wait();
    } else if (backward_.rank() == later) {
      forward_.receive(1, earlier).wait();
      backward_.send(token, earlier).wait();
    }
  }
}

void Links::wait_for_sends(std::deque<InFlight>& sends, size_t left) {
  for (; sends.size() > left; sends.pop_front()) {
    for (rt::Work& work : sends.front().works) work.wait();
  }
}

void Links::finish_step() {
  wait_for_sends(outgoing_values_, 0);
  wait_for_sends(outgoing_gradients_, 0);
  differentiable_.clear();
}

// A tensor's mark says whether it expects a gradient.
void Links::describe(Place place, const rt::Message& message) {
  std::vector<Described>& described = differentiable_[place];
  for (size_t i = 0; i < message.tensors.size(); ++i) {
    const rt::Tensor& tensor = message.tensors[i];
    if (message.marks[i] != 0)
      described.push_back({keys_[place.second][i], tensor.dtype(), tensor.shape()});
  }
}

void Links::send_values(const rt::Step& step, int32_t micro_batch, int32_t chunk) {
  rt::Message message;
  for (const std::string& key : keys_[chunk + 1]) {
    const auto [tensor, differentiable] = step.take(micro_batch, RT_CARRY_VALUE, key);
    message.tensors.push_back(rt::contiguous(tensor));
    message.marks.push_back(differentiable ? 1 : 0);
  }
  describe({micro_batch, chunk + 1}, message);
  InFlight& sent = outgoing_values_.emplace_back(InFlight{.tensors = message.tensors});
  sent.works.push_back(forward_.send(message, stage_of(chunk + 1)));
  wait_for_sends(outgoing_values_, kSendsInFlight);
}

void Links::expect_values(int32_t micro_batch, int32_t chunk) {
  incoming_values_.emplace(
      Place{micro_batch, chunk},
      forward_.receive(static_cast<int32_t>(keys_[chunk].size()), stage_of(chunk - 1)));
}

void Links::put_values(const rt::Step& step, int32_t micro_batch, int32_t chunk) {
  auto incoming = incoming_values_.extract({micro_batch, chunk});
  if (incoming.empty()) return;
  const rt::Message message = incoming.mapped().wait();
  describe(incoming.key(), message);
  for (size_t i = 0; i < message.tensors.size(); ++i) {
    step.put(micro_batch, RT_CARRY_VALUE, keys_[chunk][i],
             {message.tensors[i], message.marks[i] != 0});
  }
}

void Links::send_gradients(const rt::Step& step, int32_t micro_batch, int32_t chunk) {
  InFlight& sent = outgoing_gradients_.emplace_back();
  for (const auto& [key, dtype, shape] : differentiable_.at({micro_batch, chunk})) {
    const rt::Tensor gradient = step.take(micro_batch, RT_CARRY_GRADIENT, key).tensor;
    sent.tensors.push_back(gradient ? rt::contiguous(gradient) : rt::zeros(shape, dtype));
    sent.works.push_back(backward_.send(sent.tensors.back(), stage_of(chunk - 1)));
  }
  wait_for_sends(outgoing_gradients_, kSendsInFlight);
}

void Links::expect_gradients(int32_t micro_batch, int32_t chunk) {
  InFlight& incoming = incoming_gradients_[{micro_batch, chunk}];
  for (const auto& [key, dtype, shape] : differentiable_.at({micro_batch, chunk + 1})) {
    incoming.tensors.push_back(rt::Tensor::empty(shape, dtype));
    incoming.works.push_back(backward_.receive(incoming.tensors.back(), stage_of(chunk + 1)));
  }
}

void Links::put_gradients(const rt::Step& step, int32_t micro_batch, int32_t chunk) {
  auto incoming = incoming_gradients_.extract({micro_batch, chunk});
  if (incoming.empty()) return;
  const std::vector<Described>& described = differentiable_.at({micro_batch, chunk + 1});
  for (size_t i = 0; i < described.size(); ++i) {
    incoming.mapped().works[i].wait();
    step.put(micro_batch, RT_CARRY_GRADIENT, described[i].key, {incoming.mapped().tensors[i]});
  }
}

}  // namespace pp
