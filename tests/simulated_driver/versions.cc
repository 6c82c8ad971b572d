// cuFFT and cuSPARSE, of which JAX asks only the version when it starts.
#include "calls.h"

using namespace simulated;

extern "C" {

int cufftGetVersion(int* version) {
  *version = 12400;
  return Call(__func__);
}

int cusparseGetProperty(int part, int* value) {
  const int version[] = {12, 6, 3};
  *value = version[part];
  return Call(__func__);
}

}  // extern "C"
