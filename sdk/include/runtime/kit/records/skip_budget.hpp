// Refuses data during indexing if it has more damaged samples than data.max_skipped allows.
#pragma once

#include <runtime/option.hpp>

#include <string>

#include <nlohmann/json.hpp>

namespace rt::records {

// This error already names its record, which may be earlier than the one that is being read.
struct OverBudget : rt::Error {
  explicit OverBudget(const std::string& message) : Error(RT_BAD_INPUT, message) {}
};

// Call `count_damaged` or `count_valid` for each record. Skipping cannot help a file in which every
// record fails, so the error waits for a valid record or for `end_file` to choose its advice.
class SkipBudget {
 public:
  explicit SkipBudget(const rt::Options& options) : left_(options.get<int64_t>("max_skipped")) {}

  // `damage` is the error message, and starts with the record's file and position.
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

  // Call this after the last record of each file.
  void end_file() {
    if (left_ < 0) refuse_file(rt::text("All ", damaged_));
    damaged_ = 0;
    has_valid_ = false;
  }

  // A mark of an index keeps this state.
  NLOHMANN_DEFINE_TYPE_INTRUSIVE(SkipBudget, left_, excess_, damaged_, has_valid_)

 private:
  static constexpr int64_t kMaxInitialFailures = 1000;

  [[noreturn]] void refuse_file(const std::string& which) const {
    if (damaged_ == 1) throw OverBudget(excess_);
    throw OverBudget(rt::text(excess_, ". ", which,
                              " samples of the file fail, so check its format and the settings"));
  }

  int64_t left_;
  std::string excess_;   // the first error beyond the budget
  int64_t damaged_ = 0;  // in this file
  bool has_valid_ = false;
};

}  // namespace rt::records
