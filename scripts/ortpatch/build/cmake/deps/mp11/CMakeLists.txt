ortpatch_header_library(Boost::mp11 "${ORTPATCH_DEPS}/mp11/usr/include")
