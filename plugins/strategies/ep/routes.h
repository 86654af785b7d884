// Decides which rows travel to which rank, and when.
#pragma once

#include <runtime/experts.hpp>

namespace ep {

// The rows that the experts compute in one call.
struct Chunk {
  bool travels = true;       // If not, it has only this rank's rows, on every rank.
  rt::Shape sent, received;  // rows, by rank
  rt::Shape choices;         // how many of the received rows chose each of this rank's experts

  int64_t sent_rows() const { return std::reduce(sent.begin(), sent.end()); }
};

// A row goes to a rank once, however many of that rank's experts it has chosen.
struct Routes {
  // All ranks call it together. It waits for the device once, but not in a recomputation.
  Routes(const rt::Pass& pass, const rt::Group& group, const rt::Tensor& choices, int64_t experts,
         int64_t chunk_count);

  rt::Tensor places;  // for rt::dispatch, which then orders the rows by chunk and by rank
  std::vector<Chunk> chunks;
};

}  // namespace ep
