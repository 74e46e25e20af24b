ortpatch_header_library(Eigen3::Eigen "${ORTPATCH_DEPS}/eigen")
