// The sample that a dataset fills.
#pragma once

#include <runtime/tensor.hpp>

#include <string>
#include <vector>

namespace rt {

class Sample {
 public:
  explicit Sample(rt_sample* handle) : handle_(handle) {}

  // Sets the name that error messages use for this sample. Call it before setting the fields.
  void set_name(const std::string& name) const {
    check(host().sample_set_name(handle_, name.c_str()));
  }
  void set(const char* field, const rt_array& array) const {
    check(host().sample_set(handle_, field, &array));
  }
  template <typename T>
  void set(const char* field, const std::vector<T>& values) const {
    set(field, as_array(values, {std::ssize(values)}));
  }
  void set_zeros(const char* field, const Shape& shape) const {
    set(field, as_array(std::vector<uint8_t>(element_count(shape)), shape));
  }

 private:
  rt_sample* handle_;
};

// Use this in `read`. Bad input in `body` then marks only this sample as damaged, so that
// data.max_skipped can skip it.
template <typename Body>
void as_damage(const Body& body) {
  try {
    body();
  } catch (const Error& error) {
    if (error.code() != RT_BAD_INPUT) throw;
    throw Error(RT_DAMAGED_SAMPLE, error.what());
  }
}

}  // namespace rt
