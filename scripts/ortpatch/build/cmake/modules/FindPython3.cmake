# ONNX asks for this when it is not cross-compiled. It gets the interpreter of FindPython.cmake.
include("${CMAKE_CURRENT_LIST_DIR}/FindPython.cmake")
set(Python3_FOUND TRUE)
set(Python3_EXECUTABLE "${PYTHON_EXECUTABLE}")
if(NOT TARGET Python3::Interpreter)
  add_executable(Python3::Interpreter ALIAS Python::Interpreter)
endif()
