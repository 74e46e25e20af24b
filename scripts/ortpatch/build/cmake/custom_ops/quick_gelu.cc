// The operator ai.ortpatch::QuickGelu: x * Sigmoid(alpha * x), for float16 and float.

#include <algorithm>
#include <type_traits>

#include "mlas_quickgelu.h"
#include "onnxruntime_cxx_api.h"

namespace {

template <typename T>
class Kernel {
 public:
  Kernel(const OrtApi& api, const OrtKernelInfo* info) {
    // The attribute is optional, and this is the default of com.microsoft::QuickGelu.
    if (!Ort::Status{api.KernelInfoGetAttribute_float(info, "alpha", &alpha_)}.IsOK()) {
      alpha_ = 1.702f;
    }
  }

  OrtStatusPtr ComputeV2(OrtKernelContext* raw_context) const try {
    const Ort::KernelContext context{raw_context};
    const auto input = context.GetInput(0);
    const auto info = input.GetTensorTypeAndShapeInfo();
    auto output = context.GetOutput(0, info.GetShape());

    Work work{this, input.GetTensorData<T>(), output.GetTensorMutableData<T>(), info.GetElementCount()};
    context.ParallelFor(RunTask, (work.size + kTaskSize - 1) / kTaskSize, 0, &work);
    return nullptr;
  } catch (const std::exception& error) {
    return Ort::Status{error}.release();
  }

 private:
  // Handing less than this to another thread costs more than it saves.
  static constexpr size_t kTaskSize = 65536;

  struct Work {
    const Kernel* kernel;
    const T* x;
    T* y;
    size_t size;
  };

  static void RunTask(void* data, size_t task) {
    const auto& [kernel, x, y, size] = *static_cast<const Work*>(data);
    const size_t begin = task * kTaskSize;
    const size_t count = std::min(kTaskSize, size - begin);
    if constexpr (std::is_same_v<T, float>) {
      kernel->dispatch_.Float(x + begin, y + begin, count, kernel->alpha_);
    } else {
      kernel->dispatch_.Half(x + begin, y + begin, count, kernel->alpha_);
    }
  }

  const MLAS_QUICKGELU_DISPATCH& dispatch_ = MlasGetQuickGeluDispatch();
  float alpha_;
};

template <typename T, ONNXTensorElementDataType Type>
struct Operator : Ort::CustomOpBase<Operator<T, Type>, Kernel<T>, /*WithStatus*/ true> {
  OrtStatusPtr CreateKernelV2(const OrtApi& api, const OrtKernelInfo* info, void** kernel) const {
    *kernel = new Kernel<T>(api, info);
    return nullptr;
  }
  const char* GetName() const { return "QuickGelu"; }
  const char* GetExecutionProviderType() const { return "CPUExecutionProvider"; }
  size_t GetInputTypeCount() const { return 1; }
  size_t GetOutputTypeCount() const { return 1; }
  ONNXTensorElementDataType GetInputType(size_t) const { return Type; }
  ONNXTensorElementDataType GetOutputType(size_t) const { return Type; }
};

// Sessions keep pointers to the domain and its operators.
Ort::CustomOpDomain& Domain() {
  static const Operator<float, ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT> for_float;
  static const Operator<uint16_t, ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT16> for_float16;
  static Ort::CustomOpDomain domain = [] {
    Ort::CustomOpDomain result{"ai.ortpatch"};
    result.Add(&for_float);
    result.Add(&for_float16);
    return result;
  }();
  return domain;
}

}  // namespace

extern "C" __attribute__((visibility("default"))) OrtStatus* RegisterCustomOps(OrtSessionOptions* options,
                                                                               const OrtApiBase* base) {
  const OrtApi* api = base->GetApi(ORT_API_VERSION);
  if (api == nullptr) {
    return base->GetApi(1)->CreateStatus(ORT_FAIL, "libortpatch_ops.so needs ONNX Runtime 1.21 or later.");
  }

  Ort::InitApi(api);
  try {
    Ort::UnownedSessionOptions{options}.Add(Domain());
    return nullptr;
  } catch (const std::exception& error) {
    return Ort::Status{error}.release();
  }
}
