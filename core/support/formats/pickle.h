// Reads a Python pickle as plain data. What the pickle would import or call is only written down,
// so nothing in it can run. LibTorch's own unpickler stops at the first class that it does not
// know, and training scripts save such things, like their arguments, beside the weights.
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
  // A sequence's, or keys and values in turn. A call has those set on its result. Any may lead
  // back to this object.
  std::vector<const Pickled*> items;
};

class Pickle {
 public:
  // Protocols 2 to 5. Throws Damaged, with a message that opens with `name`.
  Pickle(std::string_view bytes, const std::string& name);

  const Pickled& root() const { return *root_; }

 private:
  std::deque<Pickled> objects_;
  const Pickled* root_;
};

}  // namespace runtime
