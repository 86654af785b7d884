// One NCCL communicator: a stream whose operations run in order, each together with the operation
// of the same number on every other member.
#pragma once

#include <ATen/core/Tensor.h>

#include <deque>

#include "mailbox.h"
#include "streams.h"

namespace runtime::sim {

struct Operation {
  std::string_view name;  // a literal
  // What the members must agree on, such as "all_reduce of 8 Float", and what they should say.
  std::string signature, peers_signature;
  at::Tensor input, output;  // on the device, or undefined
  // Whether each member gets only its own part of the input.
  bool scatters = false;
  // Fills the output's view from what each member gave, in their order.
  std::function<void(const at::Tensor& output, const std::vector<at::Tensor>& given)> combine;
  // An all-to-all has a tensor for each member, in place of `input` and `output`.
  std::vector<at::Tensor> inputs{}, outputs{};
};

class Communicator {
 public:
  // `key` is the same on all `members`, which are ranks of the whole job.
  Communicator(Mailbox mailbox, std::string key, std::vector<int> members, int own_rank);

  struct Started {
    int64_t number;
    Clock end;
  };

  // Queues it after the current stream's work. The first one blocks until all members have come.
  Started start(Operation operation);
  // Blocks until the operations up to this one have their results.
  void finish(int64_t number);
  // Blocks until all members have called it.
  void meet(std::string_view purpose);
  // If it was ever used, this blocks until all members close it.
  void close();

 private:
  struct Queued {
    int64_t number;
    Operation operation;
    at::Tensor own_share;
  };

  Started enqueue_operation(Operation operation);
  void finish_oldest();
  std::string subject(int64_t number) const;

  Mailbox mailbox_;
  std::string key_, description_;
  std::vector<int> members_;
  int own_rank_;
  StreamId stream_;
  int64_t started_ = 0;
  std::deque<Queued> queue_;
};

}  // namespace runtime::sim
