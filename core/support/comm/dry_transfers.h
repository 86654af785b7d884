// Replaces communication in a dry run, and records what this rank would send and wait for.
#pragma once

#include <ATen/core/Tensor.h>

#include <string>
#include <tuple>
#include <vector>

#include "device/work.h"

namespace runtime::dry {

// `own` and `peer` are indices into `ranks`, and `peer` is -1 for a collective.
struct Transfer {
  std::string operation;
  std::vector<int> ranks;
  int own, peer;
  std::string channel;
  int64_t bytes = 0;  // of the larger tensor, or all that a list sends

  // Returns the bytes that this rank sends, if collectives use the ring algorithm.
  double bytes_sent() const;
  // Returns a send's or a receive's channel, sender and receiver.
  using Route = std::tuple<std::string, int, int>;
  Route route() const;
};

// A rank's program: its transfers, and the order in which it computes, starts them and waits.
struct Trace {
  enum Kind : uint8_t { kCompute, kStart, kWait };
  struct Entry {
    Kind kind;
    size_t transfer = 0;
    double flops = 0;
  };

  std::vector<Transfer> transfers;
  std::vector<Entry> entries;
  int64_t number = 0;
};

Work transfer(Transfer transfer);
// Returns the trace since the last call.
Trace take_trace();

// A tensor in main memory that is posted can be collected later, during the peer's dry run.
void post(const Transfer& transfer, const at::Tensor& tensor);
at::Tensor collect(const Transfer& transfer);
// Does the same with the known values of a tensor that is sent or received.
void pass_values(const Transfer& transfer, const at::Tensor& tensor);
// Prepares for another rank's dry run, and returns whether the last one failed in `collect`.
bool rewind_messages();
size_t messages_posted();
// Drops all messages. Call it before the dry runs of another layout.
void forget_messages();

}  // namespace runtime::dry
