// What stands for the other ranks in a dry run. It adds up what this one would send.
#pragma once

#include <ATen/core/Tensor.h>

#include <map>
#include <string>
#include <vector>

namespace runtime::dry {

// Bytes, by operation and by the ranks of its group.
using Traffic = std::map<std::pair<std::string, std::vector<int>>, double>;

// `own` and `peer` are places in `ranks`, and `peer` is -1 for a collective. `tensor` is the larger
// one. Known values that were sent arrive when the peer has its own dry run, later.
void transfer(const std::string& operation, const std::vector<int>& ranks, int own, int peer,
              const std::string& channel, const at::Tensor& tensor);

// Since the last call.
Traffic take_traffic();
// Before another layout's dry runs.
void forget_messages();

}  // namespace runtime::dry
