cmake_minimum_required(VERSION 3.24)
project(json_text LANGUAGES CXX)

find_package(runtime 1.1 REQUIRED COMPONENTS records tokenizers)
runtime_add_plugin(json_text json_text.cpp)
target_link_libraries(json_text PRIVATE runtime::records runtime::tokenizers)
