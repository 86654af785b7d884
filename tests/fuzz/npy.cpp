#include "npy/npy.h"

#include "harness.h"

void fuzz::try_input(std::string_view input) {
  accepts<rt::Error>("a.npy", [&] {
    const npy::Integers array = npy::read_integers(file_with("a.npy", input));
    require(std::ssize(array.values) == rt::element_count(array.shape), "values fill the shape");
  });
}
