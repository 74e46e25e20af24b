# The initial cache (cmake -C) of every ORT build. ORTPATCH_DEPS, the folder of unpacked dependencies, comes before it
# on the command line.
macro(pin name value)
  set(${name} "${value}" CACHE STRING "" FORCE)
endmacro()

pin(CMAKE_BUILD_TYPE Release)
pin(CMAKE_PROJECT_onnxruntime_INCLUDE "${CMAKE_CURRENT_LIST_DIR}/project.cmake")
pin(CMAKE_MODULE_PATH "${CMAKE_CURRENT_LIST_DIR}/modules")
pin(CMAKE_EXPORT_COMPILE_COMMANDS ON)
# ORT would put the commit id in a header that every file includes.
pin(CMAKE_DISABLE_FIND_PACKAGE_Git ON)
# re2 and cpuinfo set this after others have looked for threads, and the answer is cached: a second configure would
# add -pthread to those others, and compile them again.
pin(THREADS_PREFER_PTHREAD_FLAG ON)

# What the official wheel has.
pin(onnxruntime_ENABLE_PYTHON ON)
pin(onnxruntime_BUILD_SHARED_LIB ON)
pin(onnxruntime_USE_AZURE ON)
pin(onnxruntime_BUILD_UNIT_TESTS OFF)

pin(FETCHCONTENT_FULLY_DISCONNECTED ON)
pin(FETCHCONTENT_TRY_FIND_PACKAGE_MODE NEVER)
pin(FLATBUFFERS_BUILD_FLATC OFF)
pin(ONNX_INSTALL OFF)
pin(protobuf_WITH_ZLIB OFF)
pin(safeint_SOURCE_DIR "${ORTPATCH_DEPS}/safeint/usr/include/safeint")
foreach(name abseil_cpp re2 protobuf nlohmann_json pytorch_cpuinfo gsl flatbuffers onnx dlpack)
  string(TOUPPER ${name} upper)
  pin(FETCHCONTENT_SOURCE_DIR_${upper} "${ORTPATCH_DEPS}/${name}")
endforeach()
foreach(name date mp11 eigen pybind11_project utf8_range)
  string(TOUPPER ${name} upper)
  pin(FETCHCONTENT_SOURCE_DIR_${upper} "${CMAKE_CURRENT_LIST_DIR}/deps/${name}")
endforeach()
