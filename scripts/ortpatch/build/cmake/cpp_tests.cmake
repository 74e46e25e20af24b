macro(ortpatch_test_settings)
  set(tests "${ONNXRUNTIME_ROOT}/test")
  set(gtest "${ORTPATCH_DEPS}/googletest")
  set(libraries onnxruntime_session onnxruntime_providers_azure onnxruntime_optimizer onnxruntime_providers
                onnxruntime_lora onnxruntime_framework onnxruntime_util onnxruntime_graph ${ONNXRUNTIME_MLAS_LIBS}
                onnxruntime_common onnxruntime_flatbuffers ${onnxruntime_EXTERNAL_LIBRARIES})
endmacro()

function(ortpatch_test_objects name)
  add_library(${name} OBJECT EXCLUDE_FROM_ALL ${ARGN})
  target_compile_features(${name} PRIVATE cxx_std_17)
  target_compile_definitions(${name} PRIVATE $<TARGET_PROPERTY:onnxruntime_providers,COMPILE_DEFINITIONS>)
  target_include_directories(
    ${name} PRIVATE $<TARGET_PROPERTY:onnxruntime_providers,INCLUDE_DIRECTORIES> "${tests}/util/include"
    "${REPO_ROOT}/include/onnxruntime/core/session" "${gtest}/googletest" "${gtest}/googletest/include"
    "${gtest}/googlemock" "${gtest}/googlemock/include")
  add_dependencies(${name} onnxruntime_providers)
endfunction()

# Two small test programs, from the test files that the patches add and ORT's test utilities.
#   ORTPATCH_CPP_TESTS  the test files, relative to ORT's root
function(ortpatch_add_cpp_tests)
  ortpatch_test_settings()
  set(utilities common/tensor_op_test_utils framework/test_utils framework/TestAllocatorManager
                optimizer/graph_transform_test_builder providers/base_tester providers/checkers providers/op_tester
                util/compare_ortvalue util/default_providers util/test_environment util/test_random_seed
                util/test_utils)
  list(TRANSFORM utilities REPLACE ".+" "${tests}/\\0.cc")
  list(TRANSFORM ORTPATCH_CPP_TESTS PREPEND "${REPO_ROOT}/")
  ortpatch_test_objects(ortpatch_gtest "${gtest}/googletest/src/gtest-all.cc" "${gtest}/googlemock/src/gmock-all.cc"
                        "${tests}/unittest_main/test_main.cc")
  ortpatch_test_objects(ortpatch_test_utilities ${utilities})
  ortpatch_test_objects(ortpatch_test_cases ${ORTPATCH_CPP_TESTS})
  foreach(name gtest test_utilities test_cases)
    target_compile_options(ortpatch_${name} PRIVATE -O0 -Wp,-U_FORTIFY_SOURCE)
  endforeach()
  ortpatch_merge(ortpatch_test_utilities 1)
  ortpatch_merge(ortpatch_test_cases 2)

  foreach(program ortpatch_tests ortpatch_tests_sanitized)
    add_executable(${program} EXCLUDE_FROM_ALL)
    target_link_libraries(${program} PRIVATE ortpatch_gtest ortpatch_test_utilities ortpatch_test_cases ${libraries})
  endforeach()
  ortpatch_sanitize_our_files(ortpatch_tests_sanitized)
endfunction()
