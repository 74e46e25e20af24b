cmake_minimum_required(VERSION 3.28)
project(protoc NONE)
add_custom_target(protoc)
