// Gives a run's samples one by one, from one dataset or from a mixture.
#pragma once

#include <memory>
#include <span>

#include "data/cursor.h"
#include "data/order.h"
#include "data/samples.h"

namespace runtime {

struct PlannedSample {
  std::shared_ptr<const Samples> samples;
  int64_t index = 0;  // in `samples`
  int64_t length = 0;
  int64_t position = 0;  // in the run
};

// Gives the samples of one dataset. Training goes through endless epochs, and validation through
// one.
class DatasetOrder {
 public:
  virtual ~DatasetOrder() = default;
  // Returns the next sample without its position, or nothing at the end.
  virtual std::optional<PlannedSample> peek() = 0;
  // Consumes the sample that peek() has just returned.
  virtual void advance() = 0;
  virtual const DataCursor& cursor() const = 0;
};

class IndexedOrder : public DatasetOrder {
 public:
  IndexedOrder(std::shared_ptr<const Samples> samples, SampleOrder order, int64_t start,
               bool is_endless)
      : samples_(std::move(samples)), order_(std::move(order)), is_endless_(is_endless) {
    move_to(start);
  }

  std::optional<PlannedSample> peek() override;
  void advance() override { move_to(cursor_.samples + 1); }
  const DataCursor& cursor() const override { return cursor_; }

 private:
  void move_to(int64_t position);

  std::shared_ptr<const Samples> samples_;
  SampleOrder order_;
  bool is_endless_;
  DataCursor cursor_;
};

// Returns the source of the sample at `position`. Over any stretch of positions, each source's
// count is within 3 of its share. A weight may be 0, but not all of them.
size_t source_at(std::span<const double> weights, int64_t position);

class DataOrder {
 public:
  // Without an `end` position, it ends only when all its sources have.
  explicit DataOrder(int64_t position = 0, std::optional<int64_t> end = std::nullopt)
      : position_(position), end_(end.value_or(INT64_MAX)) {}
  void add(std::unique_ptr<DatasetOrder> source, double weight = 1);

  std::optional<PlannedSample> peek();
  void advance();
  int64_t position() const { return position_; }
  std::vector<DataCursor> cursors() const;

 private:
  int64_t position_, end_;
  std::vector<std::unique_ptr<DatasetOrder>> sources_;
  std::vector<double> weights_;  // 0 for a source that has ended
};

}  // namespace runtime
