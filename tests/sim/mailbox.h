// Messages between ranks, through the job's store. A rank that waits long says for whom, so that a
// cycle of waits is reported and does not hang.
#pragma once

#include <torch/csrc/distributed/c10d/Store.hpp>

#include <string>
#include <vector>

namespace runtime::sim {

// Ranks here are those of the whole job.
class Mailbox {
 public:
  Mailbox(const c10::intrusive_ptr<c10d::Store>& group_store, int own_rank);

  void post(const std::string& subject, int to, const std::vector<uint8_t>& message) const;
  // Blocks until `from` has posted it. `waiting_in` describes the operation, on one line.
  std::vector<uint8_t> take(const std::string& subject, int from,
                            const std::string& waiting_in) const;

 private:
  void check_for_cycle() const;

  c10::intrusive_ptr<c10d::Store> store_;
  int own_rank_;
};

}  // namespace runtime::sim
