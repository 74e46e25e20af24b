# Instrumented copies of ORT's objects. They are linked before the wheel's own libraries, and the first definition wins,
# so the rest of ORT is not compiled again.
#   ORTPATCH_ADDED              the C++ files that the patches add, relative to ORT's root
#   ORTPATCH_SANITIZED_BINDING  ON adds a Python binding with AddressSanitizer
set(ortpatch_own_targets onnxruntime_providers onnxruntime_mlas onnxruntime_framework onnxruntime_graph
                         onnxruntime_optimizer onnxruntime_util)

# Gives PROGRAM copies of the C++ files of TARGET: those in the list after ONLY, or else all.
function(ortpatch_sanitize program target sanitizers)
  cmake_parse_arguments(PARSE_ARGV 3 arg "" "" ONLY)
  get_target_property(folder ${target} SOURCE_DIR)
  get_target_property(sources ${target} SOURCES)
  list(FILTER sources INCLUDE REGEX "\\.(cc|cpp)$")
  set(chosen "")
  foreach(source IN LISTS sources)
    cmake_path(ABSOLUTE_PATH source BASE_DIRECTORY "${folder}" NORMALIZE OUTPUT_VARIABLE path)
    cmake_path(RELATIVE_PATH path BASE_DIRECTORY "${REPO_ROOT}" OUTPUT_VARIABLE relative)
    if(NOT arg_ONLY OR relative IN_LIST arg_ONLY)
      list(APPEND chosen "${path}")
    endif()
  endforeach()
  if(NOT chosen)
    return()
  endif()

  set(copy ${program}_${target})
  # With a check for null pointers, GCC takes no function's address for a constant, and Abseil needs one. A null pointer
  # that is followed still ends the program.
  set(flags -fsanitize=${sanitizers} -fno-sanitize=vptr,null,nonnull-attribute,returns-nonnull-attribute
            -fno-sanitize-recover=all)
  if(target STREQUAL "onnxruntime_mlas")
    # To catch a use after return, GCC 14 moves a frame off the stack, and then fails to align its AVX-512 vectors.
    list(APPEND flags --param=asan-use-after-return=0)
  endif()
  add_library(${copy} OBJECT EXCLUDE_FROM_ALL ${chosen})
  add_dependencies(${copy} onnx)
  set_target_properties(${copy} PROPERTIES POSITION_INDEPENDENT_CODE ON UNITY_BUILD_MODE GROUP)
  if(NOT arg_ONLY)
    set_target_properties(${copy} PROPERTIES UNITY_BUILD ON)
  endif()
  target_compile_features(${copy} PRIVATE cxx_std_17)
  target_include_directories(${copy} PRIVATE $<TARGET_PROPERTY:${target},INCLUDE_DIRECTORIES>)
  # Abseil's containers must keep the layout that the other objects know.
  target_compile_definitions(${copy} PRIVATE $<TARGET_PROPERTY:${target},COMPILE_DEFINITIONS> NDEBUG_SANITIZER)
  # Only the inner loops of MLAS are worth the time that optimizing takes. At -Og, halfgemm.cpp does not compile.
  target_compile_options(${copy} PRIVATE $<TARGET_PROPERTY:${target},COMPILE_OPTIONS> ${flags} -g1 -Wp,-U_FORTIFY_SOURCE
                                         $<IF:$<STREQUAL:${target},onnxruntime_mlas>,-O1,-O0>)
  target_sources(${program} PRIVATE $<TARGET_OBJECTS:${copy}>)
  target_link_options(${program} PRIVATE ${flags} LINKER:--allow-multiple-definition)
endfunction()

# For the gtests: each file that a patch adds, and the older files that hold much of our code. An instrumented
# allocator_utils.cc turns the arena off, so that each tensor has bounds of its own.
function(ortpatch_sanitize_our_files program)
  set(files contrib_ops/cpu/nchwc_ops.cc contrib_ops/cpu/bert/group_query_attention.cc
            contrib_ops/cpu/bert/rotary_embedding.cc core/framework/allocator_utils.cc core/mlas/lib/activate.cpp
            core/mlas/lib/snchwc.cpp core/optimizer/nchwc_transformer.cc)
  list(TRANSFORM files PREPEND onnxruntime/)
  foreach(target IN LISTS ortpatch_own_targets ITEMS onnxruntime_session onnxruntime_common)
    ortpatch_sanitize(${program} ${target} address,undefined ONLY ${files} ${ORTPATCH_ADDED})
  endforeach()
endfunction()

# For generated nodes: every CPU kernel and pass. UBSan stays out, as ONNX's integer arithmetic wraps on purpose.
function(ortpatch_add_sanitized_binding)
  set(original onnxruntime_pybind11_state)
  add_library(ortpatch_asan MODULE EXCLUDE_FROM_ALL)
  foreach(target IN LISTS ortpatch_own_targets)
    ortpatch_sanitize(ortpatch_asan ${target} address)
  endforeach()
  ortpatch_sanitize(ortpatch_asan ${original} address ONLY none ${ORTPATCH_ADDED})
  target_sources(ortpatch_asan PRIVATE $<TARGET_OBJECTS:${original}>)
  get_target_property(libraries ${original} LINK_LIBRARIES)
  target_link_libraries(ortpatch_asan PRIVATE ${libraries})
  target_link_options(ortpatch_asan PRIVATE "LINKER:--version-script=${ONNXRUNTIME_ROOT}/python/version_script.lds")
  set_target_properties(ortpatch_asan PROPERTIES PREFIX "")
endfunction()
