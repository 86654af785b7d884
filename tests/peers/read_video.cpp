// Calls runtime::video for test_video.py.
//
// Usage: read_video PATH OFFSET SIZE MAX_PIXELS MAX_FRAMES MAX_SECONDS THREADS [FRAMES...]
//
// Each FRAMES is a list of indices, separated by spaces, for one call of `decode`. Prints a line
// with the video's Info, then the frames' RGB bytes. Every thread does the same work. The exit
// status is 2 for bad input and 1 for a failure, like the program's.
#include <future>
#include <iomanip>
#include <iostream>
#include <iterator>

#include <runtime/kit/video.hpp>

namespace {

void read_video(const std::vector<std::string>& arguments) {
  const auto number = [&](size_t i) { return std::stoll(arguments.at(i)); };
  const rt::video::File file{"the clip", arguments.at(0), number(1), number(2)};
  const rt::video::Limits limits{number(3), number(4), std::stod(arguments.at(5))};

  std::vector<std::future<std::string>> threads(number(6));
  for (auto& thread : threads) {
    thread = std::async(std::launch::async, [&] {
      const rt::video::Info info = rt::video::probe(file, limits);
      std::string output = rt::text(info.width, " ", info.height, " ", info.frame_count, " ",
                                    std::setprecision(17), info.frames_per_second, "\n");
      const auto append = [&](const rt::images::Image& image) {
        if (image.width != info.width || image.height != info.height)
          rt::fail("a frame does not have the size that probe gave");
        output.append(reinterpret_cast<const char*>(image.pixels.data()), 3 * image.pixels.size());
      };
      for (size_t i = 7; i < arguments.size(); ++i) {
        std::istringstream frames(arguments[i]);
        rt::video::decode(file, limits, {std::istream_iterator<int64_t>(frames), {}}, append);
      }
      return output;
    });
  }
  const std::string output = threads.at(0).get();
  for (size_t i = 1; i < threads.size(); ++i) {
    if (threads[i].get() != output) rt::fail("two threads got different frames");
  }
  std::cout << output;
}

}  // namespace

int main(int count, char** arguments) {
  try {
    read_video({arguments + 1, arguments + count});
  } catch (const rt::Error& error) {
    std::cerr << error.what();
    return error.code() == RT_BAD_INPUT ? 2 : 1;
  }
}
