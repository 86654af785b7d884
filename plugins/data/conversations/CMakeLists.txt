if(NOT RUNTIME_IMAGES OR NOT RUNTIME_SHARDS OR NOT RUNTIME_TOKENIZERS)
  return()
endif()
runtime_add_plugin(conversations conversations.cpp index.cpp inspector.cpp members.cpp sources.cpp
  streaming.cpp)
target_link_libraries(conversations PRIVATE Threads::Threads runtime::chat runtime::shards tables)
