#include "steps.h"

#include <algorithm>
#include <atomic>
#include <vector>

#include "base/file.h"
#include "device/span.h"
#include "gpus.h"
#include "rules.h"

namespace runtime::sim {
namespace {

struct OpenSpan {
  std::string kind, subject;
  Place place;
};

struct Thread {
  std::vector<OpenSpan> spans;
  bool has_begun_forward = false;
  Counts counts{};

  bool is_within(std::string_view kind) const {
    return std::ranges::find(spans, kind, &OpenSpan::kind) != spans.end();
  }
};

Thread& this_thread() {
  thread_local auto& own = *new Thread;  // tensors may outlive its destructor
  return own;
}

std::atomic<int64_t> steps = 0;

void write_counts(const std::string& step) {
  const char* folder = std::getenv("RUNTIME_SIM_COUNTS");
  if (folder == nullptr) return;
  const Counts& all = counts();
  const auto total_and_json = [](const std::map<std::string_view, int64_t>& by_name) {
    int64_t total = 0;
    std::vector<std::string> entries;
    for (const auto& [name, count] : by_name) {
      total += count;
      entries.push_back(fmt::format(R"("{}":{})", name, count));
    }
    return std::pair(total, fmt::format("{{{}}}", fmt::join(entries, ",")));
  };
  const auto [launches, launches_by_name] = total_and_json(all.launches);
  const auto [bytes, bytes_by_name] = total_and_json(all.bytes);
  fs::create_directories(folder);
  OutputFile file(fs::path(folder) / fmt::format("gpu-{}.jsonl", own_gpu()), /*append=*/steps > 1);
  file.write(fmt::format(
      R"({{"step":{},"launches":{},"copies_to_device":{},"copies_to_host":{},"waits":{},)"
      R"("collectives":{},"bytes_to_device":{},"bytes_to_host":{},"bytes_on_device":{},)"
      R"("bytes_in_collectives":{},"launches_by_name":{},"bytes_by_name":{}}})"
      "\n",
      step, launches, all.copies_to_device, all.copies_to_host, all.waits, all.collectives,
      all.bytes_to_device, all.bytes_to_host, bytes, all.bytes_in_collectives, launches_by_name,
      bytes_by_name));
  file.flush();
}

void open_span(std::string_view first, std::string_view second, std::string_view third) {
  Thread& thread = this_thread();
  std::string place = thread.spans.empty() ? "" : *current_place() + ", ";
  place += first;
  for (const std::string_view word : {second, third}) {
    if (!word.empty()) place += fmt::format(" {}", word);
  }
  thread.spans.push_back(
      {std::string(first), std::string(second), std::make_shared<const std::string>(place)});
  if (first == "forward") thread.has_begun_forward = true;
  if (first != "step") return;
  ++steps;
  thread.has_begun_forward = false;
  thread.counts = {};
}

void close_span() {
  std::vector<OpenSpan>& spans = this_thread().spans;
  if (spans.back().kind == "step") write_counts(spans.back().subject);
  spans.pop_back();
}

}  // namespace

// The linker sends the host's calls of Span's constructor and destructor here (--wrap).
void construct_span(Span* span, std::string_view first, std::string_view second,
                    std::string_view third) asm("__real_" SPAN_CONSTRUCTOR);
void destroy_span(Span* span) asm("__real_" SPAN_DESTRUCTOR);
void on_span_begin(Span* span, std::string_view first, std::string_view second,
                   std::string_view third) asm("__wrap_" SPAN_CONSTRUCTOR);
void on_span_end(Span* span) asm("__wrap_" SPAN_DESTRUCTOR);

void on_span_begin(Span* span, std::string_view first, std::string_view second,
                   std::string_view third) {
  construct_span(span, first, second, third);
  open_span(first, second, third);
}

void on_span_end(Span* span) {
  close_span();
  destroy_span(span);
}

const Place& current_place() {
  static const auto& outside = *new Place(std::make_shared<const std::string>("outside a step"));
  return this_thread().spans.empty() ? outside : this_thread().spans.back().place;
}

bool is_in_step() {
  return this_thread().is_within("step");
}

int64_t steps_begun() {
  return steps;
}

bool is_one_step_late(int64_t recorded_at) {
  return recorded_at < steps && this_thread().has_begun_forward;
}

void note_wait(std::string_view cause, bool is_planned) {
  Thread& thread = this_thread();
  ++thread.counts.waits;
  if (is_planned || steps < 2 || !thread.is_within("step") || thread.is_within("planned wait for"))
    return;
  violate(Rule::kUnplannedWait,
          "{} holds the host until the GPU's queue has drained, in a steady step. Keep the value "
          "on the device, "
          "read it a step late with Readback, or declare the wait with a Span \"planned wait for\"",
          cause);
}

Counts& counts() {
  return this_thread().counts;
}

}  // namespace runtime::sim
