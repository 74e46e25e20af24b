# A protoc for the build machine, from the pinned protobuf source: generated code must match the library's version.
# It runs once, on two small files, so it has only the C++ generator and is compiled in a few unoptimized units.
cmake_minimum_required(VERSION 3.28)
project(protoc CXX)

set(src "${PROTOBUF_SOURCE_DIR}/src/google/protobuf")
file(GLOB sources "${src}/*.cc" "${src}/io/*.cc" "${src}/stubs/*.cc" "${src}/compiler/*.cc" "${src}/compiler/cpp/*.cc")
list(FILTER sources EXCLUDE REGEX "/[^/]*(test|mock_)[^/]*$|/(main|api.pb|type.pb|struct.pb|wrappers.pb)\\.cc$")

add_executable(protoc main.cc ${sources})
target_include_directories(protoc PRIVATE "${PROTOBUF_SOURCE_DIR}/src")
target_compile_options(protoc PRIVATE -O0 -w)
target_link_libraries(protoc PRIVATE -pthread)
set_target_properties(protoc PROPERTIES CXX_STANDARD 17 UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 24
  # Some files end with protobuf's macros still defined, which the next file refuses.
  UNITY_BUILD_CODE_AFTER_INCLUDE "#ifdef PROTOBUF_NAMESPACE\n#include <google/protobuf/port_undef.inc>\n#endif")

# Generated files repeat each other's static names; the others clash with a neighbour's helpers.
list(FILTER sources INCLUDE REGEX "\\.pb\\.cc$|/(importer|map_field|extension_set|generated_message_reflection|wire_format)\\.cc$")
set_source_files_properties(${sources} PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
