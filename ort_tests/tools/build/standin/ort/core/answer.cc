#include "numbers.h"
static int offset() { return 0; }
extern "C" int answer() { return BASE + offset(); }
