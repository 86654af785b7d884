cmake_minimum_required(VERSION 3.24)
project(c_model LANGUAGES C)

find_package(runtime 1.0 REQUIRED)
runtime_add_plugin(c_model c_model.c)
