# Debian's compiled cpuinfo, for when its source is gone. The library is packed beside those that use it, which search
# their own folder. Linking by name keeps CMake from adding a search path into the cache.
set(usr "${ORTPATCH_DEPS}/pytorch_cpuinfo/usr")
ortpatch_header_library(cpuinfo::cpuinfo "${usr}/include")
set_target_properties(cpuinfo::cpuinfo PROPERTIES
  INTERFACE_LINK_OPTIONS "-L${usr}/lib/${CMAKE_SYSTEM_PROCESSOR}-linux-gnu"
  INTERFACE_LINK_LIBRARIES "-l:libcpuinfo.so.0")
