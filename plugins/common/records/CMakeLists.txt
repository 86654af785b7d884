runtime_add_shared_code(records blocks.cpp followed.cpp json_records.cpp store.cpp)
target_link_libraries(records PUBLIC data_files nlohmann_json::nlohmann_json PRIVATE Threads::Threads)
