int api_version(void) { return 21; }
