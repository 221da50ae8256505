// decode [more]: decodes one JPEG. With an argument, also a batch and a video frame.
// Links: rocjpeg rocdecode
#include "media.h"
#include "workload.h"

#include <array>

int main(int argc, char ** /*argv*/) {
    // The start of an image, and a frame header for 640 by 480 pixels in three components.
    const std::array<uint8_t, 12> file{0xff, 0xd8, 0xff, 0xc0, 0, 17, 8, 0x01, 0xe0, 0x02, 0x80, 3};
    void *decoder = nullptr;
    void *stream = nullptr;
    CHECK(rocJpegCreate(0, 0, &decoder));
    CHECK(rocJpegStreamCreate(&stream));
    CHECK(rocJpegStreamParse(file.data(), file.size(), stream));
    uint8_t components = 0;
    int subsampling = 0;
    std::array<uint32_t, 4> widths{};
    std::array<uint32_t, 4> heights{};
    CHECK(rocJpegGetImageInfo(decoder, stream, &components, &subsampling, widths.data(),
                              heights.data()));
    CHECK(rocJpegDecode(decoder, stream, nullptr, nullptr));
    if (argc > 1) {
        std::array<void *, 2> batch{stream, stream};
        CHECK(rocJpegDecodeBatched(decoder, batch.data(), batch.size(), nullptr, nullptr));
        puts(rocJpegGetErrorName(rocJpegStreamParse(file.data(), 1, stream)));
        CHECK(rocDecDecodeFrame(nullptr, nullptr));
    }
    CHECK(rocJpegStreamDestroy(stream));
    CHECK(rocJpegDestroy(decoder));
}
