// Bounds the time and memory of one rendering, since a template comes with a downloaded model.
#pragma once

#include <cstddef>
#include <memory>

namespace rt::jinja {

// While a Budget exists, every operation on values in its thread counts against it.
class Budget {
 public:
  // The arguments are the size of the template's variables.
  Budget(size_t values, size_t bytes);
  ~Budget();
  Budget(const Budget&) = delete;
  Budget& operator=(const Budget&) = delete;

  // Work is counted in bytes read or written. A step stands for one operation on a value.
  static void spend(size_t bytes);
  static void step(size_t count = 1);
  // Refuses to build a value of this size if it does not fit beside those that exist.
  static void check_room(size_t bytes);

  // Counts memory as used for as long as it exists.
  class Lease {
   public:
    explicit Lease(size_t bytes);
    ~Lease();
    Lease(const Lease&) = delete;
    Lease& operator=(const Lease&) = delete;

   private:
    size_t bytes_;
    std::shared_ptr<size_t> room_;
  };

 private:
  double work_left_;
  std::shared_ptr<size_t> room_;
};

}  // namespace rt::jinja
