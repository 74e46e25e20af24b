# The tests of the CPU provider, the optimizer, the framework and MLAS that ORT already had, compiled without
# optimization.
#   ORTPATCH_ADDED_TESTS  the test files that the patches add, relative to ORT's root
function(ortpatch_add_existing_tests)
  ortpatch_test_settings()
  set(patterns contrib_ops/*.cc contrib_ops/math/*.cc common/*_utils.cc common/logging/helpers.cc framework/*.cc ir/*.cc
               optimizer/*.cc optimizer/runtime_optimization/*.cc providers/*.cc providers/internal_testing/*.cc
               quantization/*.cc util/*.cc)
  list(TRANSFORM patterns PREPEND "${tests}/")
  file(GLOB cases ${patterns})
  file(GLOB_RECURSE kernels "${tests}/providers/cpu/*.cc")
  file(GLOB mlas "${tests}/mlas/unittest/*.cpp")
  list(APPEND cases ${kernels})
  list(TRANSFORM ORTPATCH_ADDED_TESTS PREPEND "${REPO_ROOT}/")
  # model_tests.cc runs a collection of models that is no part of the source.
  list(REMOVE_ITEM cases ${ORTPATCH_ADDED_TESTS} "${tests}/providers/cpu/model_tests.cc")

  ortpatch_test_objects(ortpatch_existing_gtest "${gtest}/googletest/src/gtest-all.cc" "${gtest}/googlemock/src/gmock-all.cc")
  ortpatch_test_objects(ortpatch_existing_cases ${cases} "${tests}/unittest_main/test_main.cc")
  ortpatch_test_objects(ortpatch_existing_mlas_cases ${mlas})
  foreach(name gtest cases mlas_cases)
    target_compile_options(ortpatch_existing_${name} PRIVATE -O0 -Wp,-U_FORTIFY_SOURCE)
  endforeach()
  # Their reference loops would run for many minutes.
  target_compile_options(ortpatch_existing_mlas_cases PRIVATE -O3)
  target_include_directories(ortpatch_existing_mlas_cases PRIVATE "${ONNXRUNTIME_ROOT}/core/mlas/inc")
  set_source_files_properties("${tests}/framework/allocation_planner_test.cc" "${tests}/framework/inference_session_test.cc"
                              PROPERTIES INCLUDE_DIRECTORIES "${ORTPATCH_DEPS}/nlohmann_json/include")
  # The files reuse each other's names, so they cannot be compiled in groups.
  target_precompile_headers(ortpatch_existing_cases PRIVATE "${tests}/providers/provider_test_utils.h"
                            "${ONNXRUNTIME_ROOT}/core/session/inference_session.h")
  target_precompile_headers(ortpatch_existing_mlas_cases PRIVATE <gtest/gtest.h>)

  foreach(kind "" _mlas)
    add_executable(ortpatch_existing${kind}_tests EXCLUDE_FROM_ALL)
    target_link_libraries(ortpatch_existing${kind}_tests PRIVATE ortpatch_existing_gtest ortpatch_existing${kind}_cases ${libraries})
  endforeach()
endfunction()
