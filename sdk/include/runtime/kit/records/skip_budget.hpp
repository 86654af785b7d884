// Refuses data while it is being indexed, if a run would meet more damage than it may skip.
#pragma once

#include <runtime/option.hpp>

#include <string>

namespace rt::records {

// It names its own record, which may lie before the one that is being read.
struct OverBudget : rt::Error {
  explicit OverBudget(const std::string& message) : Error(RT_BAD_INPUT, message) {}
};

// Each record goes to `count_damaged` or to `count_sound`. Skipping cannot help a file whose every
// record fails, so the refusal waits for a sound record or for `end_file` to know what to advise.
class SkipBudget {
 public:
  explicit SkipBudget(const rt::Options& options) : left_(options.get<int64_t>("max_skipped")) {}

  // `damage` opens with the record's file and place.
  void count_damaged(const std::string& damage) {
    ++damaged_;
    if (--left_ == -1) excess_ = damage;
    if (has_valid_) count_valid();
    if (left_ < -kMaxInitialFailures) refuse_file(rt::text("The first ", damaged_));
  }

  void count_valid() {
    has_valid_ = true;
    if (left_ < 0) throw OverBudget(excess_ + ". To skip such samples, raise data.max_skipped");
  }

  // After the last record of each file.
  void end_file() {
    if (left_ < 0) refuse_file(rt::text("All ", damaged_));
    damaged_ = 0;
    has_valid_ = false;
  }

 private:
  static constexpr int64_t kMaxInitialFailures = 1000;

  [[noreturn]] void refuse_file(const std::string& which) const {
    if (damaged_ == 1) throw OverBudget(excess_);
    throw OverBudget(rt::text(excess_, ". ", which,
                              " samples of the file fail, so check its format and the settings"));
  }

  int64_t left_;
  std::string excess_;   // the first damage past the budget
  int64_t damaged_ = 0;  // in this file
  bool has_valid_ = false;
};

}  // namespace rt::records
