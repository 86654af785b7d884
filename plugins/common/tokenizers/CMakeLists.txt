runtime_add_optional_code(tokenizers NEEDED_TO "read text"
  SOURCES added_tokens.cpp bpe.cpp captions.cpp clip.cpp config.cpp steps.cpp t5.cpp text.cpp
    tokenizer.cpp
    jinja/context.cpp jinja/expression.cpp jinja/lexer.cpp jinja/template.cpp jinja/values.cpp
  LIBRARIES sentencepiece:sentencepiece_processor.h pcre2-8:pcre2.h utf8proc:utf8proc.h)
if(TARGET tokenizers)
  target_link_libraries(tokenizers PUBLIC nlohmann_json::nlohmann_json)
  target_include_directories(tokenizers SYSTEM PRIVATE ${BOOST_INCLUDE_DIR})
endif()
