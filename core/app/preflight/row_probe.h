// Replaces the strategies during the check that a model does not mix rows. It gives the model a few
// rows of each stream, as one rank would have, and records the model's results for them.
//
// Layers that need other ranks' rows or split weights do not run. Each returns random numbers that
// depend only on the call and on the row, so no weights are loaded and no rank communicates.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "base/random.h"
#include "engine/pass.h"

namespace runtime {

class RowProbe final : public Parallelism {
 public:
  // Selects the rows of a stream that the model gets. The two parts partition the rows of kSome.
  enum class Share : uint8_t { kAll, kSome, kFirstPart, kSecondPart };

  // Maps a stream's lengths to some of its whole rows, and each of those rows to a part.
  using Assignment = std::map<std::vector<int64_t>, std::map<int64_t, Share>>;

  // A selection inherits its parent's split, which may leave it too few rows to show any mixing.
  // This gives both parts some rows of every selection among `streams`.
  static Assignment assign_selections(const std::map<std::string, Stream>& streams);

  RowProbe(Share share, RandomKey key, Assignment assignment)
      : share_(share), key_(key), assignment_(std::move(assignment)) {}

  void split_rows(Stream& stream) const override;

  bool intercept(rt_pass& handle, const rt_embedding& layer, rt_tensor** out) override;
  bool intercept(rt_pass& handle, const rt_linear& layer, rt_tensor** out) override;
  bool intercept(rt_pass& handle, const rt_attention& layer, rt_tensor** out) override;
  bool intercept(rt_pass& handle, const rt_linear_cross_entropy& layer, rt_tensor** out) override;
  bool intercept(rt_pass& handle, const rt_experts& layer, rt_tensor** out) override;
  at::Tensor gather_rows(rt_pass& handle, const Stream& stream, const at::Tensor& rows) override;
  void on_loss(const rt_term& term, const Stream& stream, const at::Tensor& values) override;

  // `values` has one row for each of the model's rows of `stream`. Without a stream, they must be
  // the same on every rank.
  void note(std::string what, const at::Tensor& values, const Stream* stream = nullptr);
  // Returns the first record that differs from `larger`, which has all of this probe's rows.
  std::optional<std::string> first_difference(const RowProbe& larger, double tolerance) const;
  void forget() { notes_.clear(); }

 private:
  struct Note {
    std::string what;
    at::Tensor values;
    const Rows* rows;
  };

  at::Tensor random_rows(const Pass& pass, const Stream& stream, const Rows& rows, int64_t width,
                         c10::ScalarType type);

  Share share_;
  RandomKey key_;
  Assignment assignment_;
  int64_t calls_ = 0;
  std::vector<Note> notes_;
};

}  // namespace runtime
