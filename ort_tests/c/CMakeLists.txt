# A user's project: it knows the packed library only through CMAKE_PREFIX_PATH.
cmake_minimum_required(VERSION 3.16)
project(sigmoid C)
find_package(onnxruntime CONFIG REQUIRED)
add_executable(sigmoid sigmoid.c)
target_link_libraries(sigmoid PRIVATE onnxruntime::onnxruntime m)
