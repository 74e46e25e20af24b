ortpatch_header_library(pybind11::module "${ORTPATCH_DEPS}/pybind11/include")
