cmake_minimum_required(VERSION 3.24)
project(moe_model LANGUAGES CXX)

find_package(runtime 1.1 REQUIRED)
runtime_add_plugin(moe_model moe_model.cpp)
