# The object folder's name depends on where the cache is, so it must not reach the binaries through generated sources.
add_compile_options("-ffile-prefix-map=${CMAKE_BINARY_DIR}/=objects/")
# The assertions in libstdc++'s headers name their file, and the pinned toolchain is in the cache too.
if(ORTPATCH_TOOLCHAIN)
  add_compile_options("-ffile-prefix-map=${ORTPATCH_TOOLCHAIN}/=toolchain/")
endif()
