# Stands in for CMake's FindPython, which ties the headers to an interpreter that it can run. Here the interpreter
# only runs ORT's generators, and the headers may be those of another CPython, or serve another architecture.
set(Python_FOUND TRUE)
set(Python_NumPy_VERSION 2.0.0)  # at least; ORT warns of older headers
if(NOT TARGET Python::Interpreter)
  add_executable(Python::Interpreter IMPORTED GLOBAL)
  set_target_properties(Python::Interpreter PROPERTIES IMPORTED_LOCATION "${PYTHON_EXECUTABLE}")
endif()
if(NOT TARGET Python::Module)
  ortpatch_header_library(Python::Module "${ORTPATCH_PYTHON_INCLUDE}")
  ortpatch_header_library(Python::NumPy "${ORTPATCH_DEPS}/numpy/include")
endif()
