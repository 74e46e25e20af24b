# Runs inside ORT's project() call, so that the build is shaped from outside and no patch is needed for it.
#   ORTPATCH_BUILD_INFO  the text of get_build_info()
#   ORTPATCH_ROOT        the folder above the sources and the objects; kept out of the binaries
#   ORTPATCH_WARNINGS    ON keeps the compiler's warnings
#   ORTPATCH_UNOPTIMIZED ON is for a build that only has to compile and link
set(ORTPATCH_CMAKE_DIR "${CMAKE_CURRENT_LIST_DIR}")
include("${ORTPATCH_CMAKE_DIR}/cpp_tests.cmake")
include("${ORTPATCH_CMAKE_DIR}/existing_tests.cmake")
include("${ORTPATCH_CMAKE_DIR}/sanitizers.cmake")
include("${ORTPATCH_CMAKE_DIR}/unity.cmake")

add_compile_options("-ffile-prefix-map=${ORTPATCH_ROOT}/=")
# The hardening of the official wheel.
add_compile_options(-fstack-protector-strong -fstack-clash-protection -pipe
                    "-Wp,-U_FORTIFY_SOURCE,-D_FORTIFY_SOURCE=2,-D_GLIBCXX_ASSERTIONS")
# Nobody reads the warnings of a release build, and finding them takes time.
if(NOT ORTPATCH_WARNINGS)
  add_compile_options(-w)
endif()
# One assembly file lacks the stack note, and glibc 2.41 refuses to load a library with an executable stack.
add_link_options("LINKER:-z,noexecstack")

function(ortpatch_header_library name)
  add_library(${name} INTERFACE IMPORTED GLOBAL)
  set_target_properties(${name} PROPERTIES INTERFACE_INCLUDE_DIRECTORIES "${ARGN}")
endfunction()

function(ortpatch_name_the_series)
  file(CONFIGURE OUTPUT ortpatch_build_info.c CONTENT "const char ortpatch_build_info[] = \"@ORTPATCH_BUILD_INFO@\";\n"
       @ONLY ESCAPE_QUOTES)
  target_sources(onnxruntime_common PRIVATE "${CMAKE_BINARY_DIR}/ortpatch_build_info.c")
  set_source_files_properties(
    "${ONNXRUNTIME_ROOT}/core/session/onnxruntime_c_api.cc" "${ONNXRUNTIME_ROOT}/python/onnxruntime_pybind_module.cc"
    PROPERTIES COMPILE_OPTIONS "-include;${ORTPATCH_CMAKE_DIR}/build_info.h" SKIP_UNITY_BUILD_INCLUSION ON)
endfunction()

# -O3 costs minutes on code that runs once, while a session is made. Kernels and the executor keep it.
function(ortpatch_lower_optimization)
  set(table_level -O0)
  if(NOT ORTPATCH_UNOPTIMIZED)
    foreach(target onnxruntime_optimizer onnxruntime_graph onnxruntime_session onnxruntime_pybind11_state)
      target_compile_options(${target} PRIVATE -O2)
    endforeach()
    target_compile_options(onnx PRIVATE -O1)
    set(table_level -O1)
  endif()
  # An option of their own also keeps these files out of the groups, in which they would not compile.
  get_target_property(tables onnxruntime_graph SOURCES)
  list(FILTER tables INCLUDE REGEX "/contrib_ops/.*\\.cc$")
  set_property(SOURCE ${tables} "${ONNXRUNTIME_ROOT}/core/providers/cpu/cpu_execution_provider.cc"
               "${ONNXRUNTIME_ROOT}/contrib_ops/cpu/cpu_contrib_kernels.cc" APPEND PROPERTY COMPILE_OPTIONS ${table_level})
endfunction()

# Only a part of ONNX's inliner that ORT never calls refers to the converter, and the linker discards that part.
add_link_options("LINKER:--gc-sections")
function(ortpatch_drop_unused_sources)
  get_target_property(sources onnx SOURCES)
  list(FILTER sources EXCLUDE REGEX "/onnx/version_converter/")
  set_target_properties(onnx PROPERTIES SOURCES "${sources}")
endfunction()

function(ortpatch_finish)
  # ORT's schemas use this macro, which ONNX no longer has. Defined here, it serves any selection of patches.
  target_compile_definitions(onnxruntime_graph PRIVATE ONNX_UNUSED=)
  ortpatch_drop_unused_sources()
  ortpatch_name_the_series()
  ortpatch_lower_optimization()
  ortpatch_merge_sources()
  if(ORTPATCH_CPP_TESTS)
    ortpatch_add_cpp_tests()
  endif()
  if(ORTPATCH_EXISTING_TESTS)
    ortpatch_add_existing_tests()
  endif()
  if(ORTPATCH_SANITIZED_BINDING)
    ortpatch_add_sanitized_binding()
  endif()
endfunction()
cmake_language(DEFER CALL ortpatch_finish)
