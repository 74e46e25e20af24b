# The QuickGelu kernels of the patched tree ORT_SOURCE_DIR, as a custom-operator library for stock wheels.
cmake_minimum_required(VERSION 3.28)
project(ortpatch_ops CXX)

set(mlas "${ORT_SOURCE_DIR}/onnxruntime/core/mlas")
if(NOT EXISTS "${mlas}/lib/quickgelu_kernel_sve.cpp")
  message(FATAL_ERROR "The library needs the patches fp16/quickgelu-kernel and fp16/quickgelu-sve.")
endif()

add_library(ortpatch_ops MODULE dispatch.cc quick_gelu.cc)
function(add_kernel name)
  set(source "${mlas}/lib/quickgelu_kernel_${name}.cpp")
  target_sources(ortpatch_ops PRIVATE "${source}")
  set_source_files_properties("${source}" PROPERTIES COMPILE_OPTIONS "${ARGN}")
endfunction()

if(CMAKE_SYSTEM_PROCESSOR STREQUAL "aarch64")
  add_kernel(neon)
  add_kernel(sve -march=armv8.2-a+sve)
else()
  add_kernel(portable)
  add_kernel(avx2 -mavx2 -mfma -mf16c)
  add_kernel(avx512 -mfma -mavx512bw -mavx512dq -mavx512vl)
endif()

set_target_properties(ortpatch_ops PROPERTIES CXX_STANDARD 17 CXX_VISIBILITY_PRESET hidden VISIBILITY_INLINES_HIDDEN ON)
target_include_directories(ortpatch_ops PRIVATE "${mlas}/inc" "${mlas}/lib" "${ORT_SOURCE_DIR}/onnxruntime"
                           "${ORT_SOURCE_DIR}/include/onnxruntime" "${ORT_SOURCE_DIR}/include/onnxruntime/core/session")
target_compile_definitions(ortpatch_ops PRIVATE BUILD_MLAS_NO_ONNXRUNTIME NDEBUG ORT_API_MANUAL_INIT)
target_compile_options(ortpatch_ops PRIVATE -O3 "-ffile-prefix-map=${ORT_SOURCE_DIR}/="
                       "-ffile-prefix-map=${CMAKE_CURRENT_SOURCE_DIR}/=")
target_link_options(ortpatch_ops PRIVATE -s "LINKER:-z,noexecstack,--no-undefined")
