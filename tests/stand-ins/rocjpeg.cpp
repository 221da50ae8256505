// A stand-in for librocjpeg. A decode is one copy and one kernel, through the real HIP.
#include "kernels.h"
#include "media.h"

constexpr size_t BUFFER_BYTES = 2 << 20;
constexpr int BAD_JPEG = -3;
constexpr int SUBSAMPLING_420 = 3;

struct buffers {
    void *host, *device;
};

struct image {
    uint32_t width, height;
    uint8_t components;
};

__global__ void convert_colours(job work) { run(work); }

int rocJpegCreate(int /*backend*/, int device, void **decoder) {
    auto *made = new buffers{};
    *decoder = made;
    CHECK(hipSetDevice(device));
    CHECK(hipHostMalloc(&made->host, BUFFER_BYTES));
    return hipMalloc(&made->device, BUFFER_BYTES);
}

int rocJpegDestroy(void *decoder) {
    const buffers held = *static_cast<buffers *>(decoder);
    delete static_cast<buffers *>(decoder);
    CHECK(hipHostFree(held.host));
    return hipFree(held.device);
}

int rocJpegStreamCreate(void **stream) {
    *stream = new image{};
    return 0;
}

int rocJpegStreamParse(const uint8_t *data, size_t length, void *stream) {
    if (length < 12) {
        return BAD_JPEG;
    }
    *static_cast<image *>(stream) = {data[9] * 256U + data[10], data[7] * 256U + data[8], data[11]};
    return 0;
}

int rocJpegStreamDestroy(void *stream) {
    delete static_cast<image *>(stream);
    return 0;
}

int rocJpegGetImageInfo(void * /*decoder*/, void *stream, uint8_t *components, int *subsampling,
                        uint32_t *widths, uint32_t *heights) {
    const image &parsed = *static_cast<image *>(stream);
    *components = parsed.components;
    *subsampling = SUBSAMPLING_420;
    widths[0] = parsed.width;
    heights[0] = parsed.height;
    return 0;
}

int rocJpegDecode(void *decoder, void * /*stream*/, const void * /*parameters*/,
                  void * /*destination*/) {
    const buffers &held = *static_cast<buffers *>(decoder);
    CHECK(hipMemcpyAsync(held.device, held.host, BUFFER_BYTES, hipMemcpyHostToDevice));
    convert_colours<<<30, 256>>>(job_of(80000, 1, nullptr));
    return hipDeviceSynchronize();
}

// Through the exported function, as a library's calls to itself may be.
int rocJpegDecodeBatched(void *decoder, void **streams, int count, const void *parameters,
                         void *destinations) {
    int (*volatile decode)(void *, void *, const void *, void *) = rocJpegDecode;
    for (int i = 0; i < count; i++) {
        CHECK(decode(decoder, streams[i], parameters, destinations));
    }
    return 0;
}

const char *rocJpegGetErrorName(int status) {
    return status == BAD_JPEG ? "ROCJPEG_STATUS_BAD_JPEG" : "ROCJPEG_STATUS_SUCCESS";
}
