// Configs, data, tokenizers and chat templates that are past the limits of docs/limits.md.
#include "harness/workspace.h"

namespace {

std::string repeated(const std::string& text, size_t times) {
  std::string all;
  while (times-- > 0) all += text;
  return all;
}

const std::string kDeep = repeated("[", 200'000) + repeated("]", 200'000);
const std::string kValidTemplate = "{% for m in messages %}{{ m.content }}<|im_end|>{% endfor %}";

// A tiny language model on one conversation.
class Conversation : public Workspace {
 public:
  Conversation() {
    write("exp.toml", R"(
      run = {device = "cpu"}
      data = {plugin = "conversations", path = "talk.jsonl"}
      train = {steps = 1, batch_samples = 1}
      checkpoint = {enabled = false}
      [model]
      plugin = "vlm"
      tokenizer = "words"
      vocab_size = 384
      hidden_size = 8
      intermediate_size = 8
      num_hidden_layers = 1
      num_attention_heads = 2
    )");
    write("words/tokenizer.json", tokenizer.dump());
    write("words/chat_template.jinja", kValidTemplate);
    write("talk.jsonl", json{{"messages", exchange}}.dump());
  }

  const json tokenizer = json::parse(read_text(source_dir() + "/data/garments/tokenizer.json"));
  const json exchange =
      json::parse(R"([{"role": "user", "content": "Q"}, {"role": "assistant", "content": "A"}])");
};

}  // namespace

TEST_CASE_FIXTURE(Workspace, "a config past the limits is refused with its line") {
  const auto check = [&](const std::string& text, const std::string& message) {
    write("bad.toml", "# it's a comment\n" + text);
    refuses("run bad.toml", {"bad.toml:", message});
  };
  check(repeated("a.", 400'000) + "a = 1", ":2: past the limit of 64 parts in a key");
  check("a = '''x''''\n[" + repeated("\"=\\\"\".", 100'000) + "a]", ":3: past the limit of 64");
  check("[train]\nsteps = " + repeated("[", 17) + repeated("]", 17), "16 nested");
  check("[a]\nb." + repeated("c", 600) + "." + repeated("d", 600) + " = 1", "1024 bytes in a key");
  check("[run]\ndir = \"a\\u0000b\"", ":3: a key or a string holds \\u0000");
  check("extends = '" + repeated("a", 5000) + "'", "does not exist");
  check("[.]", ":2: not valid TOML");
  check("é = 1", ":2: not valid TOML");
  std::string keys = "[optimizer.lr_scale]\n";
  for (int i = 0; i < 5000; ++i) keys += std::to_string(i) + " = 1\n";
  check(keys, "4096 keys");
  refuses("run exp.toml 'train.steps={" + repeated("a.", 60'000) + "a=1}'", {"train.steps"});

  // Dots and brackets in strings, comments and numbers are no nesting.
  const std::string marks = repeated(".[", 100);
  write("fine.toml",
        "extends = 'exp.toml' # " + marks + "\n[run]\ndir = \"\"\"" + marks + "\"\"\"");
  succeeds("run fine.toml");
  check("[optimizer]\nbetas = [" + repeated("0.5, ", 100) + "]\n= 1", ":4: not valid TOML");
}

TEST_CASE_FIXTURE(Workspace, "a path that is past the limits is refused") {
  refuses("run exp.toml 'data.path=" + repeated("{1..1}", 20'000) + "'", {"4096 bytes"});
  refuses("run exp.toml data.path=" + repeated("a", 300), {"does not exist"});
}

TEST_CASE_FIXTURE(Conversation, "an Energon list stays in its folder and within the limits") {
  const auto check = [&](const std::string& names, const std::string& message) {
    write("set/.nv-meta/split.yaml", "split_parts:\n  train: [" + names + "]\n");
    refuses("run exp.toml data.path=set", {"split.yaml", message});
  };
  check("../talk.jsonl", "not in its folder");
  check((*this / "talk.jsonl").string(), "not in its folder");
  check(repeated("a", 300), "does not exist");
  check("'{9..1}'", "ascending ranges");
  check(repeated("'{0..999}{0..999}', ", 3), "over 2097152 names");
}

TEST_CASE_FIXTURE(Conversation, "deep JSON is refused wherever it is") {
  succeeds("run exp.toml run.dir=valid");
  const std::string record = R"({"messages": [{"role": "user", "weight": )" + kDeep + "}]}";
  write("deep.jsonl", record.substr(0, 1000));
  refuses("run exp.toml data.path=deep.jsonl", {"deep.jsonl:1", "nested over 64 deep"});
  write("a.json", record);
  REQUIRE(Process(*this / "", "tar -cf deep.tar a.json", "").finish().status == 0);
  refuses("run exp.toml data.path=deep.tar", {"deep.tar: sample a", "nested over 64 deep"});
  fs::create_directories(*this / "set/a.json");
  refuses("run exp.toml data.path=set", {"a.json cannot be read"});

  write("words/tokenizer_config.json", R"({"a": )" + kDeep + "}");
  refuses("run exp.toml", {"tokenizer_config.json is nested over 64 deep"});
  fs::remove(*this / "words/tokenizer_config.json");
  fs::create_directory(*this / "words/tokenizer_config.json");
  refuses("run exp.toml", {"tokenizer_config.json cannot be read"});
}

TEST_CASE_FIXTURE(Conversation, "a chat template that runs away is refused") {
  const auto check = [&](const std::string& opening, const std::string& message) {
    write("words/chat_template.jinja", opening + kValidTemplate);
    refuses("run exp.toml", {"chat_template.jinja", message});
  };
  const auto looped = [](const std::string& body, size_t depth) {
    return "{% set n = namespace(a='a') %}" + repeated("{% for i in '0123456789' %}", depth) +
           body + repeated("{% endfor %}", depth);
  };
  check(looped("", 20), "too much work");
  check(looped(repeated("{% set n.a = n.a + n.a %}", 2) + "{% set b = n.a ~ n.a ~ n.a %}", 1),
        "too much work");
  check(looped("{% set n.a = [n.a] %}", 2), "nested over 64 deep");
  const std::string many = "'" + repeated("a", 17'000) + "'";
  check("{% set a = " + many + ".replace('a', " + many + ") %}", "too much work");
  check("{% set a = " + many + " | join(" + many + ") %}", "too much work");
  check(repeated("{##}", 270'000), "over 1048576 bytes");
  check("{{ " + repeated("a", 257) + " }}", "over 256 letters");
  // These two letters start with the same byte.
  check("{{ raise_exception('<' ~ 'èéè'.strip('è') ~ '>') }}", "<é>");
}

TEST_CASE_FIXTURE(Conversation, "a long conversation is within a template's work") {
  json turns = json::array();
  for (int i = 0; i < 200; ++i) turns.insert(turns.end(), exchange.begin(), exchange.end());
  write("talk.jsonl", json{{"messages", turns}}.dump());
  write("words/chat_template.jinja",
        "{% for m in messages %}{{ messages[loop.index0].content }}<|im_end|>{% endfor %}");
  succeeds("run exp.toml");
}

TEST_CASE_FIXTURE(Conversation, "a tokenizer that makes no sense is refused") {
  const auto check = [&](const json& changes, const std::string& message) {
    json changed = tokenizer;
    changed.merge_patch(changes);
    write("words/tokenizer.json", changed.dump());
    refuses("run exp.toml", {"words/", message});
  };
  const auto replacing = [](const json& pattern, const std::string& by) {
    return json{{"type", "Replace"}, {"pattern", pattern}, {"content", by}};
  };
  const auto normalizing = [](const json& step, size_t times) {
    return json{{"normalizer", {{"type", "Sequence"}, {"normalizers", std::vector(times, step)}}}};
  };
  check({{"model", {{"vocab", {{"A", -1}}}}}}, "the id -1");
  check({{"model", {{"vocab", {{"A", 1.5}}}}}}, "the id 1.5");
  check({{"model", {{"merges", {"t"}}}}}, "expected two tokens");
  check(normalizing(replacing({{"String", "e"}}, "ee"), 16), "64 times as long");
  check(normalizing(replacing({{"String", "e"}}, "e"), 65), "over 64 normalizers");
  check(normalizing(replacing({{"String", "e"}}, repeated("e", 65)), 1), "over 64 bytes");
  check(normalizing(replacing({{"Regex", R"(\C)"}}, ""), 1), "is not supported");
  const json bytes{{"type", "ByteLevel"}, {"add_prefix_space", false}, {"use_regex", false}};
  json sequence{{"type", "Sequence"}, {"pretokenizers", std::vector(16, bytes)}};
  // A null takes the key of the step that was there away.
  for (const char* key : {"add_prefix_space", "trim_offsets", "use_regex"}) sequence[key] = nullptr;
  check({{"pre_tokenizer", sequence}}, "64 times as long");
  check({{"post_processor",
          {{"single", json::parse(R"([{"SpecialToken": {"id": "s"}}])")},
           {"special_tokens", {{"s", {{"ids", std::vector(65, 0)}}}}}}}},
        "over 64 tokens");

  write("words/chat_template.jinja",
        "{{ messages[0].content }}<|im_end|>{{ messages[1].content }}");
  check(normalizing(replacing({{"Regex", "."}}, ""), 1), "an answer gives no tokens");
}

TEST_CASE_FIXTURE(Conversation, "a damaged index in the cache is built again") {
  succeeds("run exp.toml run.dir=valid");
  for (const auto& file : fs::directory_iterator(*this / "cache/runtime")) {
    if (file.path().extension() != ".index") continue;
    std::string bytes = read_text(file);
    bytes.back() ^= 1;
    write(file, bytes);
  }
  CHECK(succeeds("run exp.toml").mentions("indexing") == 1);
}

TEST_CASE_FIXTURE(Workspace, "a .npy header that makes no sense is refused") {
  write("exp.toml", R"(
    run = {device = "cpu"}
    model = {plugin = "gpt_c2i", dim = 8, n_layer = 1, n_head = 1, block_size = 1, tokenizer = "grey"}
    data = {plugin = "image_codes", path = "codes"}
    train = {steps = 1, batch_samples = 1}
  )");
  const auto check = [&](const std::string& fields, const std::string& message) {
    const std::string header = "{" + fields + "}\n";
    const std::string file = std::string("\x93NUMPY\1") + '\0' + static_cast<char>(header.size()) +
                             static_cast<char>(header.size() >> 8) + header + '\0';
    for (const char* kind : {"codes", "labels"})
      write(std::string("codes/imagenet16_") + kind + "/0.npy", file);
    refuses("run exp.toml", {"0.npy", message});
  };
  const std::string type = "'descr': '|u1', ", order = "'fortran_order': False, ";
  check(type + order + "'shape': (" + repeated("1,", 65) + ")", "damaged shape");
  check(type + order + "'shape': (1,)" + repeated(" ", 10'000), "over 10000 bytes");
  check(type + "'fortran_order': Tru, 'shape': (1,)", "damaged fortran_order");
  check("'descr': '?u1', " + order + "'shape': (1,)", "?u1");
}

TEST_CASE_FIXTURE(Workspace, "a spiece.model that T5 cannot use is refused") {
  write("t5/config.json",
        R"({"model_type": "t5", "d_model": 8, "feed_forward_proj": "gated-gelu"})");
  write("clip/config.json",
        R"({"model_type": "clip_text_model", "hidden_size": 8, "num_attention_heads": 1})");
  const auto check = [&](const std::string& bytes, const std::string& message) {
    write("t5/spiece.model", bytes);
    refuses("run " + source_dir() +
                "/configs/circles/base.toml model.fixed_prompt=false model.t5_from=t5 "
                "model.clip_from=clip",
            {"t5/spiece.model", message});
  };
  const std::string unknown_piece = "\x0A\x05\x0A\x01?\x18\x02", bpe_type = "\x12\x02\x18\x02";
  check(unknown_piece.substr(0, 5), "not a SentencePiece model");
  check(unknown_piece + bpe_type, "expected 1 (unigram)");
}
