#include "formats/pickle.h"

#include "unit.h"

namespace runtime {
namespace {

// This is the pickle of {"a": (-2, 300), "b": collections.OrderedDict()} in protocol 2.
constexpr char kPickle[] =
    "\x80\x02}q\0(X\1\0\0\0aq\1J\xfe\xff\xff\xffM,\1\x86q\2X\1\0\0\0bq\3"
    "ccollections\nOrderedDict\nq\4)Rq\5u.";

TEST_CASE("a pickle gives its data, and only records the calls that it asks for") {
  const Pickle pickle({kPickle, sizeof(kPickle) - 1}, "file");
  const std::vector<const Pickled*>& items = pickle.root().items;
  CHECK(pickle.root().kind == Pickled::kDictionary);
  REQUIRE(items.size() == 4);
  CHECK(items[0]->text == "a");
  CHECK(items[1]->items.at(0)->integer == -2);
  CHECK(items[1]->items.at(1)->integer == 300);
  REQUIRE(items[3]->kind == Pickled::kCall);
  CHECK(items[3]->callee->text == "collections.OrderedDict");
}

TEST_CASE("a pickle that is truncated anywhere is damaged") {
  for (size_t size = 0; size < sizeof(kPickle) - 1; ++size)
    CHECK_THROWS_AS(Pickle({kPickle, size}, "file"), Damaged);
}

}  // namespace
}  // namespace runtime
