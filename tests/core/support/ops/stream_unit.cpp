#include "ops/stream.h"

#include <numeric>
#include <random>

#include "unit.h"

namespace runtime {
namespace {

using Integers = std::vector<int64_t>;

Integers integers_of(const at::Tensor& tensor) {
  return {tensor.const_data_ptr<int64_t>(), tensor.const_data_ptr<int64_t>() + tensor.numel()};
}

TEST_CASE("a stream numbers its rows by sample and position, past empty samples") {
  const Stream stream(Integers{2, 0, 3});
  CHECK(stream.starts() == Integers{0, 2, 2, 5});
  CHECK(integers_of(stream.rows().samples()) == Integers{0, 0, 2, 2, 2});
  CHECK(integers_of(stream.rows().positions()) == Integers{0, 1, 0, 1, 2});
  CHECK(integers_of(stream.broadcast(host_tensor(Integers{7, 8, 9}), 3)) ==
        Integers{7, 7, 9, 9, 9});
  CHECK_THROWS_AS(stream.broadcast(host_tensor(Integers{7, 8}), 3), Error);

  const Stream parts(Integers{1, 2, 1}, Integers{0, 0, 2});
  CHECK(integers_of(parts.broadcast(host_tensor(Integers{7, 8, 9}), 3)) == Integers{7, 7, 7, 9});
}

TEST_CASE("a second split divides only the rows that the first left on this rank") {
  Stream stream(Integers{4, 4});
  stream.split(RT_AXIS_CONTEXT, 1, {0, 1, 1, 0, 0, 1, 1, 0});
  stream.split(RT_AXIS_TENSOR, 0, {0, 0, 0, 1});
  CHECK(stream.rows().whole_rows() == Integers{1, 2, 5});
  CHECK(integers_of(stream.rows().positions()) == Integers{1, 2, 1});
  CHECK(stream.part(RT_AXIS_TENSOR, 1).whole_rows() == Integers{6});
  CHECK(stream.part(RT_AXIS_CONTEXT, 0).whole_rows() == Integers{0, 3, 4, 7});
  CHECK(stream.gathered(RT_AXIS_TENSOR).rows().whole_rows() == Integers{1, 2, 5, 6});
  CHECK_THROWS_AS(stream.gathered(RT_AXIS_CONTEXT), Error);
}

TEST_CASE("complementary selections of a split stream filter its rows and join them again") {
  std::mt19937 random(1);
  for (int trial = 0; trial < 100; ++trial) {
    Integers lengths(3);
    for (int64_t& length : lengths) length = static_cast<int64_t>(random() % 6);
    Stream stream(lengths);
    Integers whole(stream.starts().back()), local, selected;
    std::iota(whole.begin(), whole.end(), 0);
    std::vector<int32_t> ranks;
    std::vector<uint8_t> keep, others;
    for (const int64_t row : whole) {
      ranks.push_back(static_cast<int32_t>(random() % 2));
      keep.push_back(random() % 2);
      others.push_back(1 - keep.back());
      if (ranks.back() == 1) local.push_back(row);
      if (ranks.back() == 1 && keep.back() == 1) selected.push_back(row);
    }
    stream.split(RT_AXIS_CONTEXT, 1, ranks);
    const Stream first(stream, keep), second(stream, others);
    const at::Tensor rows = stream.rows().take(host_tensor(whole));
    CHECK(integers_of(rows) == local);
    CHECK(integers_of(first.filter(rows)) == selected);
    CHECK(first.in_parent(first.rows()).whole_rows() == selected);
    CHECK(integers_of(Stream::join({&first, &second}, {first.filter(rows), second.filter(rows)})) ==
          local);
  }
}

}  // namespace
}  // namespace runtime
