// A model that writes down the samples and draws it gets, and misbehaves on request.
#include <unistd.h>

#include <runtime/model.hpp>

#include <csignal>
#include <fstream>

namespace {

using rt::Tensor;

class Probe : public rt::Model {
 public:
  static constexpr const char* name = "probe";
  static constexpr const char* summary = "A model for tests";
  static std::vector<rt::Option> options() {
    return {rt::Option::path("record", "Each process appends its samples to this name and its id"),
            rt::Option::string("fault", "What to do on a sample of exactly 7 tokens")
                .defaults_to("''")};
  }

  Probe(const rt::Options& options, rt_blueprint* blueprint)
      : Model(blueprint),
        record_(options.find<std::string>("record")),
        fault_(options.get<std::string>("fault")) {
    ids_ = add_field({"input_ids", RT_INT64, {{"length", 16}}, 33});
    labels_ = add_field({"labels", RT_INT64, {{"length", 16}}, 33, RT_FIELD_LABELS});
    loss_ = add_term("loss");
    std::string vocabulary = "<cls>\n<pad>\n<eos>\n<unk>\n";
    for (char letter = 'A'; letter <= 'Z'; ++letter) vocabulary += {letter, '\n'};
    add_property("vocabulary", vocabulary + ".\n-\n<mask>\n");
    weight_ = add_parameter({"weight", {1}, rt::Init::constant(1)});
    split_ = add_parameter({"split", {4, 1}, rt::Init::normal(1), {{0, "mlp", 4, 1}}});
    foreign_ = add_parameter({"copy", {4, 1}, rt::Init::copy_of(split_)});
    add_unit({"only", {weight_, split_}}, [this](const rt::Pass& pass) { forward(pass); });
  }

  rt::Counts count(const rt::SampleView& sample) const {
    const int64_t length = rt::element_count(sample[ids_]);
    return {length, {length}};
  }

 private:
  void forward(const rt::Pass& pass) const {
    const std::vector<int64_t> lengths = pass[ids_].sizes();
    const rt::Stream rows = pass.stream("tokens", lengths);
    const Tensor noise = rt::random(rows, "noise", RT_UNIFORM, 1);
    if (record_) write_down(pass, rt::random(pass.samples(), "draw", RT_UNIFORM, 1));
    if (fault_ == "read_back") std::ignore = noise.in_main_memory();
    if (std::ranges::count(lengths, 7) > 0) misbehave(pass);
    pass.add_loss(loss_, rows, rt::sum(noise * pass[weight_], 1));
  }

  // One JSON line a sample.
  void write_down(const rt::Pass& pass, const Tensor& draws) const {
    std::ofstream file(rt::text(record_.value_or(""), ".", getpid()), std::ios::app);
    int64_t sample = 0, start = 0;
    for (const int64_t length : pass[ids_].sizes()) {
      file << R"({"training":)" << pass.training() << R"(,"draw":)"
           << rt::elements<float>(draws.array())[sample++];
      for (const auto& [key, field] :
           {std::pair("input_ids", pass[ids_]), {"labels", pass[labels_]}}) {
        const char* separator = "";
        file << ",\"" << key << "\":[";
        for (const int64_t id : field.values<int64_t>().subspan(start, length)) {
          file << std::exchange(separator, ",") << id;
        }
        file << "]";
      }
      file << "}\n";
      start += length;
    }
  }

  void misbehave(const rt::Pass& pass) const {
    if (fault_ == "throw") throw std::runtime_error("a planted fault");
    if (fault_ == "throw_other") throw 7;
    if (fault_ == "kill") std::raise(SIGKILL);
    if (fault_ == "exit") _exit(3);
    if (fault_ == "stall") std::fputs("stalling\n", stderr);
    while (fault_ == "stall") pause();
    if (fault_ == "memory") Tensor::empty({int64_t{1} << 50}, RT_FLOAT32);
    if (fault_ == "random_operator") rt::op<"randn">()(rt::Shape{1});
    if (fault_ == "unknown_operator") rt::op<"add.Nothing">();
    if (fault_ == "wrong_argument") rt::op<"cos">()(1.5);
    if (fault_ == "split_parameter") rt::cos(pass[split_]);
    if (fault_ == "foreign_parameter") pass[foreign_];
    if (fault_ == "in_place") rt::zero_(pass[ids_].tensor());
    if (fault_ == "undeclared_key") pass.write("x", pass[weight_]);
  }

  std::optional<std::string> record_;
  std::string fault_;
  rt::Field ids_, labels_;
  rt::Term loss_;
  rt::Parameter weight_, split_, foreign_;
};

}  // namespace

RT_MODEL_PLUGIN(Probe)
