# The object folder's name depends on where the cache is, so it must not reach the binaries through generated sources.
add_compile_options("-ffile-prefix-map=${CMAKE_BINARY_DIR}/=objects/")
