#include "formats/pickle.h"

#include <algorithm>
#include <cstring>
#include <unordered_map>

#include "base/error.h"

namespace runtime {
namespace {

constexpr size_t kMaxObjects = 1 << 23;

// The opcodes' names are those of Python's pickletools.
class Unpickler {
 public:
  Unpickler(std::string_view bytes, const std::string& name, std::deque<Pickled>* objects)
      : rest_(bytes), name_(name), objects_(*objects) {}

  const Pickled* run() {
    for (;;) {
      const auto code = static_cast<uint8_t>(number(1));
      if (code == '.') return pop();
      if (!push_value(code) && !build_collection(code) && !record_call(code) && !arrange(code))
        damaged(fmt::format("it has the unknown opcode 0x{:02x}", code));
      if (std::max({objects_.size(), stack_.size(), marks_.size(), memo_.size()}) > kMaxObjects)
        refuse("{}: it holds more than {} objects; save the weights alone", name_, kMaxObjects);
    }
  }

 private:
  bool push_value(uint8_t code) {
    // clang-format off
    switch (code) {
      case 'K': push_integer(number(1)); break;                                // BININT1
      case 'M': push_integer(number(2)); break;                                // BININT2
      case 'J': push_signed(take(4)); break;                                   // BININT
      case 0x8a: push_signed(take(number(1))); break;                          // LONG1
      case 0x8b: push_signed(take(number(4))); break;                          // LONG4
      case 0x8c: case 'U': push(Pickled::kText).text = take(number(1)); break; // SHORT_BINUNICODE
      case 'X': case 'T': push(Pickled::kText).text = take(number(4)); break;  // BINUNICODE
      case 'N': case 0x88: case 0x89: push_other(0); break;                    // None, True, False
      case 'G': push_other(8); break;                                          // BINFLOAT
      case 'C': push_other(number(1)); break;                                  // SHORT_BINBYTES
      case 'B': push_other(number(4)); break;                                  // BINBYTES
      case 0x8d: case 0x8e: case 0x96: push_other(number(8)); break;           // BINBYTES8 and such
      default: return false;
    }
    // clang-format on
    return true;
  }

  bool build_collection(uint8_t code) {
    // clang-format off
    switch (code) {
      case ')': case ']': case 0x8f: push(Pickled::kSequence); break;      // EMPTY_TUPLE, _LIST, _SET
      case '}': push(Pickled::kDictionary); break;                         // EMPTY_DICT
      case 0x85: case 0x86: case 0x87: collect(code - 0x84); break;        // TUPLE1 to TUPLE3
      case 't': case 'l': case 0x91: collect(since_mark()); break;         // TUPLE, LIST, FROZENSET
      case 'a': append(1); break;                                          // APPEND
      case 's': append(2); break;                                          // SETITEM
      case 'e': case 'u': case 0x90: append(since_mark()); break;          // APPENDS, SETITEMS, ADDITEMS
      default: return false;
    }
    // clang-format on
    return true;
  }

  bool record_call(uint8_t code) {
    if (code == 'c') {  // GLOBAL
      const std::string module(line());
      push(Pickled::kName).text = module + "." + std::string(line());
    } else if (code == 0x93) {  // STACK_GLOBAL
      const std::vector<const Pickled*> parts = pop(2);
      // Both strings are truncated. They may come from the memo, so long ones could take many times
      // the file's size.
      push(Pickled::kName).text = fmt::format("{:.100}.{:.100}", parts[0]->text, parts[1]->text);
    } else if (code == 'R' || code == 0x81 || code == 0x92) {  // REDUCE, NEWOBJ, NEWOBJ_EX
      const std::vector<const Pickled*> parts = pop(code == 0x92 ? 3 : 2);
      Pickled& call = push(Pickled::kCall);
      call.callee = parts[0];
      call.argument = parts[1];
    } else if (code == 'Q') {  // BINPERSID
      const Pickled* description = pop();
      push(Pickled::kPersistent).argument = description;
    } else {
      return false;
    }
    return true;
  }

  bool arrange(uint8_t code) {
    // clang-format off
    switch (code) {
      case 0x80: take(1); break;                              // PROTO
      case 0x95: take(8); break;                              // FRAME
      case '(': marks_.push_back(stack_.size()); break;       // MARK
      case '0': case 'b': pop(); break;                       // POP, and BUILD's attributes
      case '1': pop(since_mark()); break;                     // POP_MARK
      case 'q': remember(number(1)); break;                   // BINPUT
      case 'r': remember(number(4)); break;                   // LONG_BINPUT
      case 0x94: remember(memo_.size()); break;               // MEMOIZE
      case 'h': recall(number(1)); break;                     // BINGET
      case 'j': recall(number(4)); break;                     // LONG_BINGET
      default: return false;
    }
    // clang-format on
    return true;
  }

  [[noreturn]] void damaged(const std::string& how) const {
    refuse_damaged("{}: its pickle is damaged, or older than protocol 2: {}", name_, how);
  }

  std::string_view take(uint64_t count) {
    if (count > rest_.size()) damaged("it is cut short");
    const std::string_view taken = rest_.substr(0, count);
    rest_.remove_prefix(count);
    return taken;
  }
  std::string_view line() {
    const std::string_view text = take(rest_.find('\n'));
    take(1);
    return text;
  }
  uint64_t number(size_t bytes) {
    uint64_t value = 0;
    std::memcpy(&value, take(bytes).data(), bytes);
    return value;
  }

  Pickled& push(Pickled::Kind kind) {
    stack_.push_back(&objects_.emplace_back(kind));
    return objects_.back();
  }
  void push_other(uint64_t bytes) {
    take(bytes);
    push(Pickled::kOther);
  }
  void push_integer(uint64_t value) {
    push(Pickled::kInteger).integer = static_cast<int64_t>(value);
  }
  void push_signed(std::string_view bytes) {
    if (bytes.size() > sizeof(uint64_t)) {
      push(Pickled::kOther);
      return;
    }
    uint64_t value = !bytes.empty() && (bytes.back() & 0x80) != 0 ? ~uint64_t{0} : 0;
    std::ranges::copy(bytes, reinterpret_cast<char*>(&value));
    push_integer(value);
  }

  Pickled* top() const {
    if (stack_.empty()) damaged("its stack is empty");
    return stack_.back();
  }
  const Pickled* pop() { return pop(1)[0]; }
  std::vector<const Pickled*> pop(size_t count) {
    if (count > stack_.size()) damaged("its stack is empty");
    const std::vector<const Pickled*> items(stack_.end() - static_cast<int64_t>(count),
                                            stack_.end());
    stack_.resize(stack_.size() - count);
    return items;
  }
  size_t since_mark() {
    if (marks_.empty() || marks_.back() > stack_.size()) damaged("a mark is missing");
    const size_t count = stack_.size() - marks_.back();
    marks_.pop_back();
    return count;
  }
  void collect(size_t count) {
    std::vector<const Pickled*> items = pop(count);
    push(Pickled::kSequence).items = std::move(items);
  }
  void append(size_t count) {
    const std::vector<const Pickled*> items = pop(count);
    top()->items.insert(top()->items.end(), items.begin(), items.end());
  }

  void remember(uint64_t index) { memo_[index] = top(); }
  void recall(uint64_t index) {
    if (!memo_.contains(index)) damaged("it refers to an object that it never defined");
    stack_.push_back(memo_[index]);
  }

  std::string_view rest_;
  const std::string& name_;
  std::deque<Pickled>& objects_;
  std::vector<Pickled*> stack_;
  std::vector<size_t> marks_;
  std::unordered_map<uint64_t, Pickled*> memo_;
};

}  // namespace

Pickle::Pickle(std::string_view bytes, const std::string& name)
    : root_(Unpickler(bytes, name, &objects_).run()) {}

}  // namespace runtime
