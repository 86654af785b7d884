if(NOT RUNTIME_IMAGES OR NOT RUNTIME_SHARDS OR NOT RUNTIME_TOKENIZERS)
  return()
endif()
runtime_add_plugin(image_pairs image_pairs.cpp folder_pairs.cpp framing.cpp record_pairs.cpp
  shard_pairs.cpp)
target_link_libraries(image_pairs PRIVATE runtime::captions runtime::images runtime::shards tables)
