cmake_minimum_required(VERSION 3.24)
project(custom_kernel LANGUAGES CXX)

find_package(runtime 1.0 REQUIRED)
runtime_add_plugin(custom_kernel custom_kernel.cpp)
target_compile_options(custom_kernel PRIVATE -O2)  # The kernel needs it in any build type.
