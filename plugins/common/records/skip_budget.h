// Refuses data while it is being indexed, if a run would meet more damage than it may skip.
#pragma once

#include <runtime/option.hpp>

namespace records {

class SkipBudget {
 public:
  explicit SkipBudget(const rt::Options& options) : left_(options.get<int64_t>("max_skipped")) {}

  void spend_on(const std::string& damage) {
    if (--left_ < 0) rt::refuse(damage, ". To skip such samples, raise data.max_skipped");
  }

 private:
  int64_t left_;
};

}  // namespace records
