#include "budget.h"

#include <algorithm>

#include <runtime/host.hpp>

namespace rt::jinja {
namespace {

constexpr double kFreeWork = 1 << 22, kMaxWork = 1LL << 36, kPassesPerValue = 64;
constexpr size_t kStepWork = 64, kFreeRoom = 1 << 24, kCopies = 32;

thread_local Budget* current = nullptr;

[[noreturn]] void refuse_work() {
  rt::refuse("it does too much work for a conversation of this size");
}

}  // namespace

// Published templates go through all the messages again for each message.
Budget::Budget(size_t values, size_t bytes)
    : work_left_(std::min(kMaxWork, kFreeWork + kPassesPerValue * static_cast<double>(values) *
                                                    static_cast<double>(bytes))),
      room_(std::make_shared<size_t>(kFreeRoom + kCopies * bytes)) {
  current = this;
}

Budget::~Budget() {
  current = nullptr;
}

void Budget::spend(size_t bytes) {
  if (current == nullptr) return;
  current->work_left_ -= static_cast<double>(bytes);
  if (current->work_left_ < 0) refuse_work();
}

void Budget::step(size_t count) {
  spend(count * kStepWork);
}

void Budget::check_room(size_t bytes) {
  if (current != nullptr && bytes > *current->room_) refuse_work();
}

Budget::Lease::Lease(size_t bytes) : bytes_(bytes) {
  if (current == nullptr) return;
  check_room(bytes);
  room_ = current->room_;
  *room_ -= bytes;
}

Budget::Lease::~Lease() {
  if (room_) *room_ += bytes_;
}

}  // namespace rt::jinja
