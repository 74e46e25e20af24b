#include <Python.h>

extern const char* info;
int answer(void);

static PyModuleDef definition = {PyModuleDef_HEAD_INIT, "onnxruntime_pybind11_state"};

PyMODINIT_FUNC PyInit_onnxruntime_pybind11_state(void) {
  PyObject* module = PyModule_Create(&definition);
  PyModule_AddStringConstant(module, "info", info);
  PyModule_AddIntConstant(module, "answer", answer());
  return module;
}
