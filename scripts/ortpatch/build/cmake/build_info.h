// Forced into the two files that return ORT_BUILD_INFO. ORT defines that text in a header which every file includes,
// so naming the series there would recompile everything for each changed patch.
#pragma once

#include "onnxruntime_config.h"

extern "C" const char ortpatch_build_info[];

#undef ORT_BUILD_INFO
#define ORT_BUILD_INFO ortpatch_build_info
