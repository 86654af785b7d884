runtime_add_layer(APART checksum.cpp random.cpp)
set_source_files_properties(checksum.cpp random.cpp PROPERTIES COMPILE_OPTIONS ${hot_code})

find_path(XXHASH_INCLUDE_DIR xxhash.h REQUIRED)
target_include_directories(core_base SYSTEM PRIVATE ${XXHASH_INCLUDE_DIR})
target_compile_definitions(core_base PRIVATE XXH_INLINE_ALL)
