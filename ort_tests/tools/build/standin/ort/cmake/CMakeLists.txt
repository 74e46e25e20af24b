# A few lines with the shape of ORT's build: the same targets, and Python files that are copied after the link.
cmake_minimum_required(VERSION 3.28)
project(onnxruntime C CXX)
include("${ORTPATCH_ROOT}/recipe/unity.cmake")
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(root "${PROJECT_SOURCE_DIR}/..")
add_compile_options("-ffile-prefix-map=${ORTPATCH_ROOT}/=")

file(GLOB sources CONFIGURE_DEPENDS "${root}/core/*.cc")
file(CONFIGURE OUTPUT info.c CONTENT "const char *info = \"@ORTPATCH_BUILD_INFO@\", *made_in = __FILE__;\n")
add_library(core STATIC ${sources} "${PROJECT_BINARY_DIR}/info.c")
target_include_directories(core PRIVATE "${ORTPATCH_DEPS}/numbers")
ortpatch_merge(core 1)

add_library(onnxruntime SHARED "${root}/api.c")
set_target_properties(onnxruntime PROPERTIES VERSION 1.21.0)
add_library(onnxruntime_providers_shared MODULE "${root}/api.c")
install(TARGETS onnxruntime LIBRARY DESTINATION lib)

add_library(onnxruntime_pybind11_state MODULE "${root}/binding.c")
set_target_properties(onnxruntime_pybind11_state PROPERTIES PREFIX "")
target_include_directories(onnxruntime_pybind11_state PRIVATE "${ORTPATCH_PYTHON_INCLUDE}")
target_link_libraries(onnxruntime_pybind11_state core)
add_custom_command(TARGET onnxruntime_pybind11_state POST_BUILD VERBATIM
  COMMAND ${CMAKE_COMMAND} -E copy_directory "${root}/python" onnxruntime
  COMMAND ${CMAKE_COMMAND} -E copy_directory "${root}/onnxruntime/python" onnxruntime
  COMMAND ${CMAKE_COMMAND} -E make_directory onnxruntime/capi
  COMMAND ${CMAKE_COMMAND} -E copy $<TARGET_FILE:onnxruntime_pybind11_state> onnxruntime/capi/)
