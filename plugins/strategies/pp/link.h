#pragma once

#include <runtime/strategy.hpp>

#include <map>
#include <string>
#include <vector>

namespace pp {

// One end of the connection between two adjacent stages. Activations go forward, after a header
// with their shapes, and their gradients come back.
class Link {
 public:
  Link(const rt::Layout& layout, int32_t peer, std::vector<std::string> keys);

  void send_values(const rt::Step& step, int32_t micro_batch);
  void receive_values(const rt::Step& step, int32_t micro_batch);
  void send_gradients(const rt::Step& step, int32_t micro_batch);
  // Starts the transfer that the next call of receive_gradients completes.
  void expect_gradients(int32_t micro_batch);
  void receive_gradients(const rt::Step& step, int32_t micro_batch);
  // Waits for pending sends, and releases their tensors.
  void finish_sending();

 private:
  struct Described {
    std::string key;
    rt_dtype dtype;
    rt::Shape shape;
  };

  void send(const rt::Group& group, const rt::Tensor& tensor);
  rt::Tensor receive(const rt::Shape& shape, rt_dtype dtype) const;

  // The groups are separate, since on GPUs two stages that both send first would otherwise
  // deadlock.
  rt::Group forward_, backward_;
  int32_t peer_;
  std::vector<std::string> keys_;
  std::map<int32_t, std::vector<Described>> differentiable_;  // by micro-batch
  std::vector<std::pair<rt::Work, rt::Tensor>> sending_, arriving_;
};

}  // namespace pp
