ortpatch_header_library(date::date "${ORTPATCH_DEPS}/date/usr/include")
