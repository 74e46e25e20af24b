# ORT declares utf8_range for newer protobuf releases; 3.21 does not use it.
