// A stand-in for librocdecode.
#include "media.h"

#include <hip/hip_runtime_api.h>

// A tail call: HIP's function returns straight to the application.
int rocDecDecodeFrame(void * /*decoder*/, void * /*picture*/) { return hipDeviceSynchronize(); }
