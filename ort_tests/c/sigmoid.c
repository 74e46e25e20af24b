// Runs ORT's example model sigmoid.onnx through the C API, checks every value, and prints the build's name.
#include <math.h>
#include <onnxruntime_c_api.h>
#include <stdio.h>
#include <stdlib.h>

enum { COUNT = 3 * 4 * 5 };

static const OrtApi* ort;

static void check(OrtStatus* status) {
  if (status) {
    fprintf(stderr, "%s\n", ort->GetErrorMessage(status));
    exit(1);
  }
}

int main(int argc, char** argv) {
  if (argc != 2) {
    fprintf(stderr, "usage: %s sigmoid.onnx\n", argv[0]);
    return 2;
  }
  ort = OrtGetApiBase()->GetApi(ORT_API_VERSION);
  if (!ort) {
    fprintf(stderr, "the library is older than its headers\n");
    return 1;
  }

  OrtEnv* env;
  OrtSessionOptions* options;
  OrtSession* session;
  check(ort->CreateEnv(ORT_LOGGING_LEVEL_ERROR, "sigmoid", &env));
  check(ort->CreateSessionOptions(&options));
  check(ort->CreateSession(env, argv[1], options, &session));

  float x[COUNT];
  for (int i = 0; i < COUNT; ++i) x[i] = (float)(i - COUNT / 2) / 8;
  const int64_t shape[] = {3, 4, 5};
  OrtMemoryInfo* memory;
  OrtValue *input, *output = NULL;
  check(ort->CreateCpuMemoryInfo(OrtArenaAllocator, OrtMemTypeDefault, &memory));
  check(ort->CreateTensorWithDataAsOrtValue(memory, x, sizeof x, shape, 3, ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT, &input));

  const char *input_name = "x", *output_name = "y";
  check(ort->Run(session, NULL, &input_name, (const OrtValue* const*)&input, 1, &output_name, 1, &output));
  float* y;
  check(ort->GetTensorMutableData(output, (void**)&y));
  for (int i = 0; i < COUNT; ++i) {
    if (!(fabsf(y[i] - 1 / (1 + expf(-x[i]))) < 1e-6f)) {
      fprintf(stderr, "Sigmoid(%g) gave %g\n", x[i], y[i]);
      return 1;
    }
  }
  puts(ort->GetBuildInfoString());

  ort->ReleaseValue(output);
  ort->ReleaseValue(input);
  ort->ReleaseMemoryInfo(memory);
  ort->ReleaseSession(session);
  ort->ReleaseSessionOptions(options);
  ort->ReleaseEnv(env);
  return 0;
}
