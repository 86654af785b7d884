// Reads a Python pickle as plain data. What the pickle would import or call is only recorded, so
// nothing in it can run. LibTorch's own unpickler stops at the first class that it does not know,
// and training scripts save such objects, for example their arguments, beside the weights.
#pragma once

#include <cstdint>
#include <deque>
#include <string>
#include <string_view>
#include <vector>

namespace runtime {

struct Pickled {
  enum Kind : uint8_t {
    kOther,
    kInteger,
    kText,
    kSequence,
    kDictionary,
    kName,       // `text` is module.name
    kCall,       // `callee` with the sequence `argument`
    kPersistent  // a reference to something outside the pickle, described by `argument`
  };

  Kind kind = kOther;
  int64_t integer = 0;
  std::string text;
  const Pickled *callee = nullptr, *argument = nullptr;
  // These are a sequence's items, or alternating keys and values. For a call, they are the items
  // set on its result. They may form a cycle.
  std::vector<const Pickled*> items;
};

class Pickle {
 public:
  // Parses protocols 2 to 5. Throws Damaged, with a message that starts with `name`.
  Pickle(std::string_view bytes, const std::string& name);

  const Pickled& root() const { return *root_; }

 private:
  std::deque<Pickled> objects_;
  const Pickled* root_;
};

}  // namespace runtime
