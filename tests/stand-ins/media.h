// The rocJPEG and rocDecode functions that the stand-ins export, with the real libraries'
// ABI. Enums are ints here, and handles and structures are void pointers.
#pragma once

#include <cstddef>
#include <cstdint>

extern "C" {
int rocJpegCreate(int backend, int device, void **decoder);
int rocJpegDestroy(void *decoder);
int rocJpegStreamCreate(void **stream);
int rocJpegStreamParse(const uint8_t *data, size_t length, void *stream);
int rocJpegStreamDestroy(void *stream);
int rocJpegGetImageInfo(void *decoder, void *stream, uint8_t *components, int *subsampling,
                        uint32_t *widths, uint32_t *heights);
int rocJpegDecode(void *decoder, void *stream, const void *parameters, void *destination);
int rocJpegDecodeBatched(void *decoder, void **streams, int count, const void *parameters,
                         void *destinations);
const char *rocJpegGetErrorName(int status);

int rocDecDecodeFrame(void *decoder, void *picture);
}
