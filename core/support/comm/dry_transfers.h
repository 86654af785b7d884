// Replaces communication in a dry run, and adds up the bytes that this rank would send.
#pragma once

#include <ATen/core/Tensor.h>

#include <map>
#include <string>
#include <vector>

namespace runtime::dry {

// Maps an operation and the ranks of its group to the bytes sent.
using Traffic = std::map<std::pair<std::string, std::vector<int>>, double>;

// Records one operation. `own` and `peer` are indices into `ranks`, and `peer` is -1 for a
// collective. `tensor` is the larger of the input and the output. Known values that are sent arrive
// later, during the peer's dry run.
void transfer(const std::string& operation, const std::vector<int>& ranks, int own, int peer,
              const std::string& channel, const at::Tensor& tensor);

// Returns the traffic since the last call.
Traffic take_traffic();
// Drops undelivered messages. Call it before the dry runs of another layout.
void forget_messages();

}  // namespace runtime::dry
